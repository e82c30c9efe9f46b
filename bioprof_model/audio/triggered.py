"""AudioMoth's triggered recordings, in which each silence is stored as one block that gives its length."""

import os
import re
from typing import BinaryIO

import numpy as np

from bioprof_model.audio import riff

_BLOCK_BYTES = 512
_BLOCK_SAMPLES = 256
_COUNT_BITS = 32
_SCAN_BYTES = 1 << 22
_ALWAYS_SCANNED_BYTES = 1 << 27


def possible(layout: riff.Layout, name: str) -> bool:
    """Looking costs a pass over the file, so a large one needs a sign in its name or its comment."""
    comment = layout.chunks.get(b"ICMT", b"")
    signs = rb"threshold|trigger" if layout.data_bytes > _ALWAYS_SCANNED_BYTES else rb"threshold|trigger|AudioMoth"
    is_pcm16_mono = (layout.encoding, layout.sample_bytes, layout.channels) == (riff.PCM, 2, 1)
    return is_pcm16_mono and bool(re.search(signs, comment) or re.search(r"\dT\.wav$", name, re.IGNORECASE))


def spans(file: BinaryIO, layout: riff.Layout) -> list[tuple[int | None, int]]:
    """The recording's true course, as (file offset, frames); the offset of a removed silence is None."""
    end = layout.data_start + layout.data_bytes
    found: list[tuple[int | None, int]] = []
    position = layout.data_start
    for at in range(position, end, _SCAN_BYTES):
        data = os.pread(file.fileno(), min(_SCAN_BYTES + _BLOCK_BYTES, end - at), at)
        samples = np.frombuffer(data, "<i2", len(data) // 2)
        # The firmware aligns blocks to the file's start; tools that rewrite the header keep them aligned to the audio.
        starts = sorted({-at % _BLOCK_BYTES // 2, 0})
        for first, count in sorted(marker for start in starts for marker in _markers(samples, start)):
            offset = at + 2 * first
            if position <= offset < at + _SCAN_BYTES:
                found += [(position, (offset - position) // 2), (None, count * _BLOCK_SAMPLES)]
                position = offset + _BLOCK_BYTES
    return [*found, (position, (end - position) // 2)]


def _markers(samples: np.ndarray, start: int) -> list[tuple[int, int]]:
    """(first sample, blocks stood for) of each marker among the blocks that begin at `start`."""
    whole = max(0, len(samples) - start) // _BLOCK_SAMPLES
    blocks = samples[start : start + whole * _BLOCK_SAMPLES].reshape(whole, _BLOCK_SAMPLES)
    likely = np.flatnonzero((np.abs(blocks[:, 0]) == 1) & (blocks[:, -1] == 0))
    return [
        (start + int(index) * _BLOCK_SAMPLES, sum(1 << int(bit) for bit in np.flatnonzero(blocks[index] == 1)))
        for index in likely
        if (np.abs(blocks[index, :_COUNT_BITS]) == 1).all() and not blocks[index, _COUNT_BITS:].any()
    ]
