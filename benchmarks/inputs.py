"""What the speed benchmark runs on. All of it can be made on the spot, with no download."""

import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from itertools import cycle, islice

import numpy as np
import soundfile
import soxr

from bioprof_model.audio import SAMPLE_RATE, synthetic

# name: (suffix, rate, channels, seconds a file); a long file holds all the audio
KINDS = {
    "one long WAV": (".wav", 32_000, 1, None),
    "8 s WAVs": (".wav", 32_000, 1, 8),
    "3 s WAVs": (".wav", 48_000, 1, 3),
    "10 s WAVs": (".wav", 48_000, 1, 10),
    "48 kHz WAVs": (".wav", 48_000, 1, 64),
    "48 kHz stereo FLAC": (".flac", 48_000, 2, 64),
    "44.1 kHz MP3": (".mp3", 44_100, 1, 64),
    "192 kHz WAVs": (".wav", 192_000, 1, 64),
}
_DISTINCT_LONG_FILES = 32


def random_weights(folder, width=768, depth=12, heads=12):
    """Seeded weights in Bird-MAE's format and, by default, its shape."""
    import torch
    from safetensors.torch import save_file

    from bioprof_model.encoders.vit import VisionTransformer

    torch.manual_seed(0)
    network = VisionTransformer(width, depth, heads, 4 * width, 1e-6)
    torch.nn.init.normal_(network.pos_embed, std=0.02)
    folder.mkdir(parents=True)
    save_file(network.state_dict(), folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps({"embed_dim": width, "depth": depth, "num_heads": heads}))
    return folder


def made_up_clip(species, take):
    """A species' calls, at times of its own, over noise of its own."""
    rng, call = np.random.default_rng([species, take]), synthetic.calls(np.random.default_rng(species))
    chorus = sum(np.roll(call, shift) for shift in rng.integers(len(call), size=2))
    noise = synthetic.noise(rng, synthetic.colour(rng, -3, 1))
    return synthetic.at_level(synthetic.mix(chorus, noise, rng.uniform(8, 14)), rng.uniform(-32, -26))


def made_up_corpus(root, known=4, unknown=4, takes=20):
    """Two sites in the paper's layout, with the same known species and different unknown ones."""

    def write(site, side, species, take):
        folder = root / f"S{site}" / f"{side}S{site}" / f"species{species}"
        folder.mkdir(parents=True, exist_ok=True)
        soundfile.write(
            folder / f"r{site}{species}x{take}_0.wav", made_up_clip(species, 1000 * site + take), SAMPLE_RATE
        )

    jobs = [(site, "known", n, take) for site in (1, 2) for n in range(known) for take in range(takes)]
    jobs += [
        (site, "unknown", 100 * site + n, take) for site in (1, 2) for n in range(unknown) for take in range(takes // 2)
    ]
    with ThreadPoolExecutor() as pool:
        list(pool.map(write, *zip(*jobs, strict=True)))
    return root


def recordings(folder, kind, clips, windows):
    """About `windows` windows of `clips`. Past a few dozen, files of several windows are hard links, to save disk."""
    suffix, rate, channels, length_s = KINDS[kind]
    each = -(-length_s // 8) if length_s else windows
    count = max(1, windows // each)
    distinct = count if each <= 2 else min(count, _DISTINCT_LONG_FILES)
    times = (datetime(2024, 1, 1, tzinfo=UTC) + timedelta(minutes=2 * number) for number in range(count))
    paths = [folder / f"{time:%Y%m%d_%H%M%S}{suffix}" for time in times]  # or files of equal audio would count once
    folder.mkdir(parents=True)

    def write(number):
        container = "RF64" if each > 4000 else None
        with soundfile.SoundFile(paths[number], "w", rate, channels, format=container) as file:
            for clip in islice(cycle(clips), number * each % len(clips), number * each % len(clips) + each):
                audio = np.roll(clip, number) if rate == SAMPLE_RATE else soxr.resample(clip, SAMPLE_RATE, rate)
                audio = np.stack([audio, 0.8 * audio][:channels], 1)
                room = length_s * rate - file.frames if length_s else None
                file.write((audio[:room].clip(-1, 1) * 32767).astype(np.int16))

    with ThreadPoolExecutor() as pool:
        list(pool.map(write, range(distinct)))
    for number in range(distinct, count):
        os.link(paths[number % distinct], paths[number])
    return count * each


@contextmanager
def recorded(folder, kind, clips, windows):
    """Yields the folder of `recordings`, with their number of windows, and removes it afterwards."""
    count = recordings(folder, kind, clips, windows)
    os.sync()  # so that writing them back is no part of what is timed
    yield folder, count
    shutil.rmtree(folder)
