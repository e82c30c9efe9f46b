"""The windows of training clips, cut as the daemon cuts them."""

import logging
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path

import numpy as np

from bioprof_model.arrays import Floats, Samples
from bioprof_model.audio.decode import open_audio
from bioprof_model.audio.decoders import Decoders
from bioprof_model.audio.windows import Window, as_floats, cut
from bioprof_model.errors import AudioError, BioprofError
from bioprof_model.training.clip import Clip


def by_file(clips: Sequence[Clip]) -> Iterator[Iterator[tuple[int, Window]]]:
    """For each file, its (place in `clips`, window)s. It is decoded once for all its spans, which must be in order."""
    decoders = Decoders()
    for path, group in groupby(enumerate(clips), lambda entry: entry[1].path):
        yield _windows(path, list(group), decoders)


def first_window(clip: Clip) -> Window:
    """Decoded here: starting a process would take longer than one window does."""
    return next(_windows(clip.path, [(0, clip)], None))[1]


def _windows(path: Path, members: list[tuple[int, Clip]], decoders: Decoders | None) -> Iterator[tuple[int, Window]]:
    try:
        with open_audio(path) as audio:
            spans = [(round(s[0] * audio.rate), round(s[1] * audio.rate)) for _, c in members if (s := c.span_s)]
            start = spans[0][0] if spans else 0
            blocks = decoders.blocks(path, audio, start) if decoders else audio.blocks(start)
            pieces = ([piece] for piece in _excerpts(blocks, spans, audio.channels)) if spans else iter([blocks])
            for (place, clip), piece in zip(members, pieces, strict=True):
                heard = False
                for window in cut(piece, audio.rate):
                    heard = True
                    yield place, window
                if not heard:
                    raise BioprofError(f"{clip} holds no audio; replace or remove it")
            if audio.flaw:
                logging.getLogger(__name__).warning("%s is %s; using what is there", path, audio.flaw)
    except AudioError as error:
        raise BioprofError(f"{path} can't be read ({error}); replace or remove it") from error


def _excerpts(blocks: Iterator[Samples], spans: list[tuple[int, int]], channels: int) -> Iterator[Floats]:
    """`spans` are in frames, and `blocks` begin where the first does."""
    held, held_from = np.zeros((0, channels), np.float32), spans[0][0]
    for start, end in spans:
        while held_from + len(held) < end and (block := next(blocks, None)) is not None:
            drop = min(len(held), start - held_from)
            held, held_from = np.concatenate([held[drop:], as_floats(block)]), held_from + drop
        yield held[start - held_from : end - held_from]
