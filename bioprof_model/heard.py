"""What was heard in each window, exactly as it is stored. All deciding starts from this, so a replay needs no audio."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bioprof_model.audio import WINDOW_S, profile, salience
from bioprof_model.audio.windows import Window
from bioprof_model.encoders.base import Encoder
from bioprof_model.runtimes.base import Encoded
from bioprof_model.support.arrays import Floats, signed_root

_SPECIES_KEPT = 64
"""Of the thousands that an encoder may know, those with the highest logits in the window."""
_TOP_LEVEL = 2047


class Layout(NamedTuple):
    """The sizes of a window's record. `parts` counts the views, and the whole window if that is not their mean."""

    parts: int
    views: int
    dimensions: int
    species: int


@cache
def _record(layout: Layout) -> np.dtype[np.void]:
    """An embedding is a scale, and each value's signed square root as 12 bits: a high byte and a low half byte."""
    parts, views, dimensions, species = layout
    return np.dtype([
        ("index", "<i4"),
        ("channel", "u1"),
        ("offset_s", "<f8"),
        ("duration_s", "<f8"),
        ("lead_s", "<f4"),
        ("profile", "<f4", (profile.SIZE,)),
        ("salience", "<f2", (salience.STEPS,)),
        ("scale", "<f4", (parts, 1)),
        ("high", "i1", (parts, dimensions)),
        ("low", "u1", (parts, (dimensions + 1) // 2)),
        ("species", "<u2", (species,)),
        ("peak_logits", "<f2", (views, species)),
        ("plain_logits", "<f2", (views, species)),
    ])  # fmt: skip


@dataclass(frozen=True)
class HeardWindows:
    """A record a window. `_record` lists its fields; the first five are those of `Window`."""

    layout: Layout
    records: NDArray[np.void]

    @classmethod
    def of(cls, encoder: Encoder, windows: Sequence[Window], encoded: Encoded) -> "HeardWindows":
        roots = signed_root(encoded.embeddings[:, int(encoder.whole_is_mean) :])
        kept = min(_SPECIES_KEPT, encoded.logits.shape[3])
        layout = Layout(roots.shape[1], len(encoder.views_s), roots.shape[2], kept)
        records = np.zeros(len(windows), _record(layout))
        for name in ("index", "channel", "offset_s", "duration_s", "lead_s"):
            records[name] = [getattr(window, name) for window in windows]
        records["profile"], records["salience"] = encoded.profiles, encoded.salience
        records["scale"] = np.abs(roots).max(2, keepdims=True) / _TOP_LEVEL + 1e-12
        levels = np.round(roots / records["scale"]).astype(np.int16)
        records["high"], records["low"] = levels >> 4, levels[:, :, ::2] & 15
        records["low"][:, :, : layout.dimensions // 2] |= (levels[:, :, 1::2] << 4).astype(np.uint8)
        if kept:
            best = np.sort(np.argpartition(-encoded.logits[:, 0].max(1), kept - 1)[:, :kept])
            logits = np.take_along_axis(encoded.logits, best[:, None, None], 3)
            records["species"], records["peak_logits"], records["plain_logits"] = best, logits[:, 0], logits[:, 1]
        return cls(layout, records)

    @classmethod
    def blank(cls, layout: Layout, windows: int) -> "HeardWindows":
        return cls(layout, np.zeros(windows, _record(layout)))

    @classmethod
    def silent(cls, encoder: Encoder, dimensions: int) -> "HeardWindows":
        """One window of nothing, to try a model on."""
        views = len(encoder.views_s)
        heard = cls.blank(
            Layout(views + (not encoder.whole_is_mean), views, dimensions, min(_SPECIES_KEPT, encoder.species)), 1
        )
        heard.records["duration_s"] = WINDOW_S
        return heard

    @classmethod
    def from_bytes(cls, layout: Layout, data: bytes) -> "HeardWindows":
        return cls(layout, np.frombuffer(data, _record(layout)))

    @classmethod
    def join(cls, parts: Sequence["HeardWindows"]) -> "HeardWindows":
        """Through bytes, because NumPy takes far longer to compare the parts' fields than to copy them."""
        return (
            parts[0]
            if len(parts) == 1
            else cls.from_bytes(parts[0].layout, b"".join(map(HeardWindows.to_bytes, parts)))
        )

    def to_bytes(self) -> bytes:
        return self.records.tobytes()

    def __len__(self) -> int:
        return len(self.records)

    def __getitem__(self, rows: Any) -> "HeardWindows":
        return HeardWindows(self.layout, self.records[rows])

    @cached_property
    def embeddings(self) -> Floats:
        """[windows, 1 + views, dimensions]: the whole window first."""
        levels, low = self.records["high"].astype(np.int16) << 4, self.records["low"]
        levels[:, :, ::2] |= low & 15
        levels[:, :, 1::2] |= low[:, :, : self.layout.dimensions // 2] >> 4
        roots = levels * self.records["scale"]
        parts = roots * np.abs(roots)
        if self.layout.parts > self.layout.views:
            return parts
        return np.concatenate([parts.mean(1, keepdims=True), parts], axis=1)
