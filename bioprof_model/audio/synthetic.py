"""Seeded sounds made from nothing: what a quiet station hears, and calls to test an encoder with."""

import numpy as np

from bioprof_model.audio import SAMPLE_RATE, WINDOW_S, WINDOW_SAMPLES
from bioprof_model.support.arrays import Floats

_TIME_S = np.arange(WINDOW_SAMPLES) / SAMPLE_RATE
HZ = np.fft.rfftfreq(WINDOW_SAMPLES, 1 / SAMPLE_RATE)
OCTAVES = np.log2(np.maximum(HZ, 30) / 1000)
"""Each bin of a window's spectrum, in octaves from 1 kHz."""


def rms(audio: Floats) -> float:
    return max(float(np.sqrt(np.mean(np.square(audio)))), 1e-9)


def at_level(audio: Floats, dbfs: float) -> Floats:
    return (audio * (10 ** (dbfs / 20) / rms(audio))).astype(np.float32)


def mix(sound: Floats, noise: Floats, snr_db: float) -> Floats:
    """Add `noise` so that `sound`, whose level is kept, stands `snr_db` above it."""
    return sound + at_level(noise, 20 * np.log10(rms(sound)) - snr_db)


def filtered(audio: Floats, gains_db: Floats) -> Floats:
    """Apply a gain to each of a window's `HZ`."""
    import scipy.fft

    return scipy.fft.irfft(scipy.fft.rfft(audio) * 10 ** (gains_db.astype(np.float32) / 20))


def colour(rng: np.random.Generator, slope_db: float, ripple_db: float) -> Floats:
    """Gains for `filtered`: a slope per octave, with random hills and dips about an octave wide."""
    knots = np.linspace(OCTAVES[0], OCTAVES[-1], 10)
    return slope_db * OCTAVES + np.interp(OCTAVES, knots, rng.normal(0, ripple_db, len(knots)))


def noise(rng: np.random.Generator, gains_db: Floats, swell_db: float = 0) -> Floats:
    """Noise of the given spectrum, whose level wanders by about `swell_db`."""
    knots = np.linspace(0, WINDOW_S, rng.integers(3, 20))
    swell = 10 ** (np.interp(_TIME_S, knots, rng.normal(0, swell_db, len(knots))) / 20)
    return filtered(rng.standard_normal(WINDOW_SAMPLES, np.float32), gains_db) * swell.astype(np.float32)


def ambience(rng: np.random.Generator) -> Floats:
    """Hiss, rumble, or anything between."""
    gains_db = colour(rng, rng.uniform(-6, 0.5), rng.uniform(0, 5))
    gains_db -= 12 * np.maximum(0, rng.uniform(-5, -1) - OCTAVES)
    return noise(rng, gains_db, rng.uniform(0, 2))


def hum(rng: np.random.Generator) -> Floats:
    """Mains or a fan: steady harmonics over a faint floor."""
    base_hz, fall = rng.choice([50, 60, 100, 120, rng.uniform(40, 250)]), rng.uniform(0.3, 2)
    cycles = (2 * np.pi * base_hz * _TIME_S).astype(np.float32)
    harmonics = range(1, rng.choice([2, 4, 7, 12, 30]))
    tone = sum(np.sin(n * cycles + rng.uniform(0, 7)) * (rng.uniform(0.3, 1) / n**fall) for n in harmonics)
    return mix(np.asarray(tone, np.float32), ambience(rng), rng.uniform(10, 80))


def drone(rng: np.random.Generator) -> Floats:
    """A steady sound that is not background: an insect chorus or an alarm."""
    band_db = -np.minimum(60, np.square((OCTAVES - rng.uniform(0.7, 3.2)) / rng.uniform(0.01, 0.15)))
    return mix(noise(rng, band_db, rng.uniform(0, 1)), ambience(rng), rng.uniform(8, 25))


def calls(rng: np.random.Generator) -> Floats:
    """A series of like notes, each a sweep with vibrato and overtones."""
    note_s, pitch_hz = rng.uniform(0.05, 0.6), 2 ** rng.uniform(8.5, 12.7)
    t = _TIME_S[: int(note_s * SAMPLE_RATE)]
    bend = rng.uniform(-1, 1) * t / note_s + rng.uniform(0, 0.1) * np.sin(2 * np.pi * rng.uniform(5, 60) * t)
    phase = 2 * np.pi * np.cumsum(pitch_hz * 2**bend) / SAMPLE_RATE
    overtones = range(1, 1 + max(1, min(int(rng.integers(1, 9)), int(7000 / pitch_hz))))
    note = np.hanning(len(t)) * sum(np.sin(n * phase) / n for n in overtones)
    audio = np.zeros(WINDOW_SAMPLES, np.float32)
    for start in rng.integers(0, WINDOW_SAMPLES - len(t), rng.integers(2, 16)):
        audio[start : start + len(t)] += note * rng.uniform(0.4, 1)
    return audio


def scene(rng: np.random.Generator) -> Floats:
    return mix(calls(rng), ambience(rng), rng.uniform(-3, 25))


def scenes(count: int, seed: int) -> list[Floats]:
    rng = np.random.default_rng(seed)
    return [at_level(scene(rng), rng.uniform(-45, -18)) for _ in range(count)]
