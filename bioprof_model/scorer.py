"""The Python API: files and arrays in, verdicts out."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import date
from itertools import pairwise
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from bioprof_model.audio import WINDOW_S
from bioprof_model.audio.decode import open_audio
from bioprof_model.audio.parallel import windows_of_files
from bioprof_model.audio.recording import BLOCK_SAMPLES, check_limits
from bioprof_model.audio.windows import Channel, Window, cut
from bioprof_model.bundle import STARTER, Bundle
from bioprof_model.decision import Stretch, Verdict, context_after, decide
from bioprof_model.encoders import may_name_species
from bioprof_model.errors import AudioError, UsageError
from bioprof_model.heard import HeardWindows
from bioprof_model.model import Model
from bioprof_model.runtimes.base import Device, Precision, Runtime
from bioprof_model.species.expected import Place, parse_place
from bioprof_model.support.overlap import overlapped


class Scorer:
    def __init__(self, model: Model, runtime: Runtime, place: Place | None = None) -> None:
        self.model, self.bundle, self.runtime, self._place = model, model.bundle, runtime, place
        runtime.prepare()

    @classmethod
    def load(
        cls,
        bundle: str | Path | Bundle | None = None,
        *,
        encoder: str | None = None,
        device: Device = "auto",
        precision: Precision = "auto",
        workers: int | None = None,
        at: str | tuple[float, float] | None = None,
        species: str | Path | None = None,
        language: str | None = None,
        min_score: float | None = None,
        thresholds: Mapping[str, float] | None = None,
    ) -> "Scorer":
        """Load a bundle, BirdNET's species for a place or a list, or both. With none of those, the starter."""
        if workers is not None and workers < 1:
            raise UsageError("`workers` must be at least 1; leave it out to use every core")
        if not all(score is None or 0 < score < 1 for score in (min_score, *(thresholds or {}).values())):
            raise UsageError("`min_score` and `thresholds` must lie between 0 and 1")
        try:
            place = None if at is None else parse_place(at)
        except ValueError as error:
            raise UsageError(f"`at` is wrong: {error}") from None
        bundle = bundle or (None if place or species or may_name_species(encoder) else STARTER)
        model = Model.open(
            Bundle.load(bundle) if isinstance(bundle, str | Path) else bundle,
            encoder,
            has_place=place is not None,
            species=Path(species) if species else None,
            language=language,
            min_score=min_score,
            thresholds=thresholds,
        )
        return cls(model, model.open_runtime(device, precision, workers), place)

    def score_file(
        self, path: str | Path, *, hop_s: float = WINDOW_S, channel: Channel = "mix", day: date | None = None
    ) -> Iterator[Verdict]:
        """Yield a verdict for each window, reading the file as it goes. `day` narrows the species to its week."""
        with open_audio(Path(path)) as audio:
            yield from self.score(cut(audio.blocks(), audio.rate, hop_s=hop_s, channel=channel), day)

    def score_files(
        self,
        paths: Iterable[str | Path],
        *,
        hop_s: float = WINDOW_S,
        channel: Channel = "mix",
        day: date | None = None,
        on_error: Callable[[Path, Exception], None] | None = None,
    ) -> Iterator[tuple[Path, Verdict]]:
        """As `score_file` for each in turn, but short files share batches. Without `on_error`, a bad file ends it."""
        if isinstance(paths, str | Path):
            raise UsageError("score_files takes a list of paths; use score_file for one")
        owners, fatal = deque[Path](), list[Exception]()

        def windows() -> Iterator[Window]:
            for path, found in windows_of_files(map(Path, paths), hop_s, channel):
                if isinstance(found, Window):
                    owners.append(path)
                    yield found
                elif on_error:
                    on_error(path, found)
                else:
                    fatal.append(found)  # the verdicts before it come first
                    return

        yield from ((owners.popleft(), verdict) for verdict in self.score(windows(), day))
        if fatal:
            raise fatal[0]

    def score_array(
        self,
        samples: ArrayLike,
        rate: int,
        *,
        hop_s: float = WINDOW_S,
        channel: Channel = "mix",
        day: date | None = None,
    ) -> list[Verdict]:
        """Score [frames] or [frames, channels]: floats in [-1, 1], or 16-bit or 32-bit PCM."""
        audio = np.asarray(samples)
        if audio.ndim not in (1, 2) or (audio.dtype.kind != "f" and audio.dtype not in (np.int16, np.int32)):
            raise AudioError("give samples as [frames] or [frames, channels] of floats, int16 or int32", "unsupported")
        audio = audio[:, None] if audio.ndim == 1 else audio
        check_limits(rate, audio.shape[1])
        if not np.isfinite(audio).all():
            raise AudioError("the samples hold NaN or infinity; replace those with 0")
        scale = 1 if audio.dtype.kind == "f" else -1 / np.iinfo(audio.dtype).min
        starts = range(0, len(audio), BLOCK_SAMPLES)
        blocks = (np.multiply(audio[start : start + BLOCK_SAMPLES], scale, dtype=np.float32) for start in starts)
        return list(self.score(cut(blocks, int(rate), hop_s=hop_s, channel=channel), day))

    def score(self, windows: Iterable[Window], day: date | None = None) -> Iterator[Verdict]:
        """A recording begins at each window number 0, so windows that are given no number are decided apart."""
        expected, before = self.model.expected(self._place, day), None
        for heard in hear(self.runtime, windows):
            records, stretches = heard.records, []
            begins = (records["index"] == 0) & (records["channel"] <= np.append(255, records["channel"][:-1]))
            if before:  # the other channels of a first window may have fallen into this batch
                begins[0] &= bool(records["channel"][0] <= before.records["channel"][-1])
            edges = [0, *(1 + np.flatnonzero(begins[1:])), len(heard)]
            for first, end in pairwise(edges):
                stretches.append(Stretch(heard[first:end], None if begins[first] else before, expected))
            before = context_after(stretches[-1])
            yield from decide(stretches, self.model)


def hear(runtime: Runtime, windows: Iterable[Window]) -> Iterator[HeardWindows]:
    """A batch at a time."""

    def start(batch: list[Window]) -> Callable[[], list[HeardWindows]]:
        wait = start_hearing(runtime, batch)
        return lambda: [wait()]

    return overlapped(windows, runtime.batch_size, start)


def start_hearing(runtime: Runtime, windows: Sequence[Window]) -> Callable[[], HeardWindows]:
    """Begin on a batch, and return a function that waits for it."""
    wait = runtime.start(windows)
    return lambda: HeardWindows.of(runtime.encoder, windows, wait())
