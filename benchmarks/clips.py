"""Loading real clips for the measurements."""

from pathlib import Path

from bioprof_model.audio import SAMPLE_RATE, SUFFIXES
from bioprof_model.audio.decode import open_audio
from bioprof_model.audio.windows import Window, cut, fill


def find(*folders):
    return [path for folder in folders for path in sorted(Path(folder).rglob("*")) if path.suffix.lower() in SUFFIXES]


def load(path):
    """A clip's first window, at 32 kHz."""
    with open_audio(path) as audio:
        return fill(next(cut(audio.blocks(), audio.rate)).at_32_khz())


def load_all(*folders):
    return [load(path) for path in find(*folders)]


def score(scorer, sounds):
    return list(scorer.score(Window(audio, SAMPLE_RATE, duration_s=len(audio) / SAMPLE_RATE) for audio in sounds))
