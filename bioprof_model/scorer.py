"""The one way from windows to verdicts, shared by the daemon, the cluster and the Python API."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from bioprof_model.arrays import Floats, unit
from bioprof_model.audio import WINDOW_S, profile
from bioprof_model.audio.decode import open_audio
from bioprof_model.audio.many import windows_of_files
from bioprof_model.audio.recording import BLOCK_SAMPLES, check_limits
from bioprof_model.audio.windows import Channel, Window, cut
from bioprof_model.bundle import STARTER, Bundle
from bioprof_model.doubt import doubts
from bioprof_model.encoders.devices import open_runtime
from bioprof_model.encoders.runtime import Device, Heard, Precision, Runtime
from bioprof_model.errors import AudioError, UsageError
from bioprof_model.examples import Examples
from bioprof_model.labels import BACKGROUND
from bioprof_model.overlap import overlapped

Kind: TypeAlias = Literal["known", "unknown", "background"]

_ALSO_PERCENTILE = 20
_BACKGROUND_NEIGHBOURS = 15


@dataclass(frozen=True)
class Verdict:
    kind: Kind
    nearest: str
    """The most similar class, whatever the kind."""
    knownness: float
    threshold: float
    also: str | None
    """Another known class, heard in one view of the window."""
    offset_s: float
    duration_s: float
    channel: int
    level_db: float
    embedding: Floats = field(repr=False, compare=False)

    @property
    def label(self) -> str | None:
        return self.nearest if self.kind == "known" else None


class Scorer:
    def __init__(self, bundle: Bundle, runtime: Runtime) -> None:
        self.bundle, self.runtime = bundle, runtime
        self._doubts = doubts(bundle, runtime.errors)
        runtime.prepare()

    @classmethod
    def load(
        cls,
        bundle: str | Path | Bundle = STARTER,
        *,
        encoder: str | None = None,
        device: Device = "auto",
        precision: Precision = "auto",
        workers: int | None = None,
    ) -> "Scorer":
        """Load a bundle and its encoder. `encoder` says where the same weights are on this machine."""
        if workers is not None and workers < 1:
            raise UsageError("`workers` must be at least 1; leave it out to use every core")
        bundle = bundle if isinstance(bundle, Bundle) else Bundle.load(bundle)
        return cls(bundle, open_runtime(bundle.open_encoder(encoder), device, precision, bundle.ranges, workers))

    def score_file(self, path: str | Path, *, hop_s: float = WINDOW_S, channel: Channel = "mix") -> Iterator[Verdict]:
        """Yield a verdict for each window, reading the file as it goes."""
        with open_audio(Path(path)) as audio:
            yield from self.score(cut(audio.blocks(), audio.rate, hop_s=hop_s, channel=channel))

    def score_files(
        self,
        paths: Iterable[str | Path],
        *,
        hop_s: float = WINDOW_S,
        channel: Channel = "mix",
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

        yield from ((owners.popleft(), verdict) for verdict in self.score(windows()))
        if fatal:
            raise fatal[0]

    def score_array(
        self, samples: ArrayLike, rate: int, *, hop_s: float = WINDOW_S, channel: Channel = "mix"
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
        return list(self.score(cut(blocks, int(rate), hop_s=hop_s, channel=channel)))

    def score(self, windows: Iterable[Window]) -> Iterator[Verdict]:
        return overlapped(windows, self.runtime.batch_size, self.start)

    def start(self, windows: Sequence[Window]) -> Callable[[], list[Verdict]]:
        """Begin on a batch, and return a function that waits for its verdicts."""
        wait = self.runtime.start(windows, self._doubts)
        return lambda: self._verdicts(windows, wait())

    def _verdicts(self, windows: Sequence[Window], heard: Heard) -> list[Verdict]:
        rule, labels, whole = self.bundle.rule, self.bundle.labels, heard.embeddings[:, 0]
        knownness, nearest = rule(whole)
        accepted, background = knownness >= rule.threshold, self.bundle.gate(whole, heard.profiles) > 0
        for row in np.flatnonzero(np.array(labels)[nearest] == BACKGROUND):
            is_steady = profile.is_steady(heard.profiles[[row]])[0]
            background[row] |= is_steady or (accepted[row] and self._background_is_lively_near(whole[row]))
            accepted[row] = False
        also = self._also(heard.embeddings[:, 1:], np.where(accepted, nearest, -1), background)
        return [
            Verdict(
                "background" if background[row] else "known" if accepted[row] else "unknown",
                labels[nearest[row]],
                float(knownness[row]),
                rule.threshold,
                also.get(row),
                window.offset_s,
                window.duration_s,
                window.channel,
                float(heard.profiles[row, profile.LEVEL]),
                whole[row],
            )
            for row, window in enumerate(windows)
        ]

    def _background_is_lively_near(self, embedding: Floats) -> bool:
        """Whether the most similar background examples have sounds that stand out. If not, a window that has one is
        a faint call over background, which the head can't be trusted to notice."""
        examples, centre = self._background
        similar = np.argsort(-unit(examples.embeddings - centre) @ (embedding - centre))[:_BACKGROUND_NEIGHBOURS]
        return bool(profile.is_steady(examples.profiles[similar]).mean() <= 0.5)

    @cached_property
    def _background(self) -> tuple[Examples, Floats]:
        memory = self.bundle.memory
        return memory[memory.is_background], memory.embeddings.mean(0)

    def _also(self, views: Floats, named: np.ndarray, background: np.ndarray) -> dict[int, str]:
        """For each window that has one, the best-known class that a view is accepted as and the window wasn't."""
        rule, labels = self.bundle.rule, self.bundle.labels
        guesses = rule.judge.logits(views).argmax(2)
        others = (guesses != named[:, None]) & ~background[:, None] & (np.array(labels)[guesses] != BACKGROUND)
        rows, knownness = np.nonzero(others)[0], rule(views[others])[0]
        ranked = sorted(zip(knownness, rows, guesses[others], strict=True))
        # The threshold was set on whole windows. A view may hold no call at all, so it has to be clearer.
        bar = max(rule.threshold, self.bundle.calibration[_ALSO_PERCENTILE])
        return {int(row): labels[guess] for score, row, guess in ranked if score >= bar}
