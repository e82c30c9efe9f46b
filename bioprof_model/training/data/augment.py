"""What a clip might have sounded like at another site, through another recorder."""

import numpy as np

from bioprof_model.audio import SAMPLE_RATE, WINDOW_SAMPLES, profile, spectra, synthetic
from bioprof_model.audio.windows import fill
from bioprof_model.support.arrays import Floats

VERSION = 1
"""Part of every cache key. Raise it when a change here alters any audio."""


def vary(audio: Floats, rng: np.random.Generator, crop_s: float | None = None) -> Floats:
    """A window of `audio` in new surroundings: moved in time, recoloured, over other noise and at another gain."""
    if crop_s:
        audio = _loudest(audio, round(crop_s * SAMPLE_RATE))
    if len(audio) < WINDOW_SAMPLES and not crop_s and rng.random() < 0.7:
        audio = _placed(audio, rng)
    short = len(audio)
    audio = fill(audio)
    if short == WINDOW_SAMPLES:
        audio = np.roll(audio, rng.integers(WINDOW_SAMPLES))
    level = 20 * np.log10(synthetic.rms(audio))
    audio = synthetic.filtered(audio, synthetic.colour(rng, rng.uniform(-2, 2), 2))
    audio = synthetic.mix(audio, synthetic.ambience(rng), rng.uniform(-2, 20))
    return np.clip(synthetic.at_level(audio, min(level + rng.uniform(-12, 8), -10)), -1, 1)[:short]


def floor(audio: Floats, rng: np.random.Generator) -> Floats:
    """The place without the call: noise with the spectrum that `audio` has between its sounds."""
    size = 1024
    taper = np.hanning(size).astype(np.float32)
    power = spectra.power(spectra.frames(fill(audio)[None], size, size)[0] * taper, size, size // 2 + 1)
    # A fifth of the values of an exponential distribution lie below 0.223 of its mean.
    steady = np.quantile(power, 0.2, axis=0) / 0.223 / np.square(taper).sum()
    gains_db = np.interp(synthetic.HZ, np.fft.rfftfreq(size, 1 / SAMPLE_RATE), 10 * np.log10(steady + 1e-14))
    return synthetic.noise(rng, gains_db, rng.uniform(0, 1.5))


def between_calls(audio: Floats, rng: np.random.Generator) -> Floats:
    """Background from a clip of calls: its calmest stretch if that is steady, else its floor; often turned up."""
    stretches = spectra.frames(fill(audio)[None], 2 * SAMPLE_RATE, SAMPLE_RATE // 2)[0]
    profiles = profile.measure(stretches)[0]
    calmest = profiles[:, profile.CONTRAST].argmin()
    quiet = fill(stretches[calmest]) if profile.is_steady(profiles)[calmest] else floor(audio, rng)
    return synthetic.at_level(quiet, rng.uniform(-35, -12)) if rng.random() < 0.6 else quiet


def _loudest(audio: Floats, length: int) -> Floats:
    if length >= len(audio):
        return audio
    energy = np.cumsum(np.square(np.diff(audio, prepend=audio[0])), dtype=np.float64)
    start = int((energy[length:] - energy[:-length]).argmax())
    return audio[start : start + length]


def _placed(audio: Floats, rng: np.random.Generator) -> Floats:
    """A short clip as a station would hear it: once, or a few times, in 8 s of its own floor."""
    window = floor(audio, rng)
    slots = WINDOW_SAMPLES // len(audio)
    edge = np.minimum(1, np.minimum(np.arange(len(audio)), np.arange(len(audio))[::-1]) / 320).astype(np.float32)
    for slot in rng.choice(slots, rng.integers(1, min(slots, 3) + 1), replace=False):
        part = window[slot * len(audio) : (slot + 1) * len(audio)]
        part[:] = audio * np.sqrt(edge) + part * np.sqrt(1 - edge)
    return window
