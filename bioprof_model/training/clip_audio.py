"""The windows of training clips, cut as the daemon cuts them."""

import logging
from collections.abc import Iterator, Sequence
from itertools import groupby

import numpy as np

from bioprof_model.arrays import Floats
from bioprof_model.audio.decode import open_audio
from bioprof_model.audio.recording import Audio
from bioprof_model.audio.windows import Window, cut
from bioprof_model.errors import AudioError, BioprofError
from bioprof_model.training.clip import Clip


def windows_of(clips: Sequence[Clip]) -> Iterator[tuple[int, Window]]:
    """Yield (place in `clips`, window). A recording is decoded once for all of its spans, which must be in order."""
    for path, group in groupby(enumerate(clips), lambda entry: entry[1].path):
        members = list(group)
        try:
            with open_audio(path) as audio:
                spans = [clip.span_s for _, clip in members if clip.span_s]
                pieces = ([piece] for piece in _excerpts(audio, spans)) if spans else iter([audio.blocks()])
                for (place, clip), blocks in zip(members, pieces, strict=True):
                    heard = False
                    for window in cut(blocks, audio.rate):
                        heard = True
                        yield place, window
                    if not heard:
                        raise BioprofError(f"{clip} holds no audio; replace or remove it")
                if audio.flaw:
                    logging.getLogger(__name__).warning("%s is %s; using what is there", path, audio.flaw)
        except AudioError as error:
            raise BioprofError(f"{path} can't be read ({error}); replace or remove it") from error


def _excerpts(audio: Audio, spans: list[tuple[float, float]]) -> Iterator[Floats]:
    held_from = round(spans[0][0] * audio.rate)
    held, blocks = np.zeros((0, audio.channels), np.float32), audio.blocks(held_from)
    for start_s, end_s in spans:
        start, end = round(start_s * audio.rate), round(end_s * audio.rate)
        while held_from + len(held) < end and (block := next(blocks, None)) is not None:
            drop = min(len(held), start - held_from)
            held, held_from = np.concatenate([held[drop:], block]), held_from + drop
        yield held[start - held_from : end - held_from]
