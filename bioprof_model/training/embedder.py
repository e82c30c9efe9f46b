"""From clips to examples, through the cache."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

import numpy as np
from tqdm import tqdm

from bioprof_model.arrays import Bools, Floats
from bioprof_model.audio import SAMPLE_RATE, WINDOW_SAMPLES, profile, salience, synthetic
from bioprof_model.audio.decoders import decoder_count
from bioprof_model.audio.windows import Window
from bioprof_model.decision.views import Views
from bioprof_model.encoders import BirdMAE, Encoder
from bioprof_model.encoders.devices import open_runtime
from bioprof_model.encoders.runtime import Device, Encoded, Runtime
from bioprof_model.examples import Examples
from bioprof_model.heard import Heard
from bioprof_model.labels import BACKGROUND
from bioprof_model.overlap import overlapped, read_ahead
from bioprof_model.training import augment
from bioprof_model.training.cache import EmbeddingCache
from bioprof_model.training.clip import Clip
from bioprof_model.training.clip_audio import by_file
from bioprof_model.training.corpus import MIN_RECORDINGS

_PUBLISHED_SAMPLES = 5 * SAMPLE_RATE
_CLEAR_CALL_DB = 25
_AHEAD = 9
"""Windows read from a file before its turn: all of a clip's altered copies."""
_EXTRA = profile.SIZE + 3
"""A cached row is the embedding, the profile, whether something stands out, then the window's offset and duration."""


@dataclass(frozen=True, slots=True)
class Job:
    """One way to hear a clip."""

    key: str
    make: Callable[[Floats, np.random.Generator], Floats] | None = None


_Entry = tuple[int, Job, Window]
"""A batch of jobs that are stored together, one of those jobs, and one of its windows."""


class Embedder:
    def __init__(self, encoder: Encoder, device: Device = "auto", first_5_s: bool = False) -> None:
        self.encoder, self.device, self._first_5_s = encoder, device, first_5_s
        self.cache = EmbeddingCache(f"{encoder.id}-{profile.VERSION}" + "-first5" * first_5_s)

    @cached_property
    def runtime(self) -> Runtime:
        """Never 8-bit: a threshold is calibrated on embeddings that every device can reproduce."""
        return open_runtime(self.encoder, self.device)

    def key(self, clip: Clip) -> str:
        return self.cache.digest(clip.path) + (f" {clip.span_s}" if clip.span_s else "")

    def first_duration_s(self, clip: Clip) -> float:
        """The length of an embedded clip's first window."""
        return float(self.cache.get(self.key(clip))[0, -1])

    def embed(self, clips: Sequence[Clip], title: str = "embedding") -> Examples:
        """Every window but the pauses: the steady windows of a clip that has a clear call in another."""
        examples = self.run(clips, [[Job(self.key(clip))] for clip in clips], title)
        contrast = examples.profiles[:, profile.CONTRAST]
        has_call = np.bincount(examples.clips, contrast > _CLEAR_CALL_DB) > 0
        pauses = profile.is_steady(examples.profiles) & has_call[examples.clips] & ~examples.is_background
        return examples[~pauses] if pauses.any() else examples

    def run(self, clips: Sequence[Clip], jobs: Sequence[Sequence[Job]], title: str) -> Examples:
        """Do each clip's jobs, unless the cache has them."""
        todo = [(clip, missing) for clip, own in zip(clips, jobs, strict=True) if (missing := self._missing(own))]
        if todo:
            self._compute(self._entries(todo, title))
        flat = [(place, job) for place, own in enumerate(jobs) for job in own]
        counts = [self.cache.count(job.key) for _, job in flat]
        rows = np.empty((sum(counts), self.cache.get(flat[0][1].key).shape[1]), np.float32)
        for (_, job), end, count in zip(flat, np.cumsum(counts), counts, strict=True):
            rows[end - count : end] = self.cache.get(job.key)
        owners = np.repeat([place for place, _ in flat], counts)
        names, known = np.array([clip.label for clip in clips]), np.array([clip.known for clip in clips])
        varied = np.repeat([job.make is not None for _, job in flat], counts)
        recordings = _recordings(clips, owners, rows[:, -2])
        return Examples(*_columns(rows), names[owners], known[owners], recordings, varied, owners, *_ends(rows))

    def invent(
        self, label: str, make: Callable[[np.random.Generator], Floats], count: int, dbfs: tuple[float, float]
    ) -> Examples:
        """Examples of a synthetic sound, at levels within `dbfs`."""
        keys = [f"{make.__name__}{augment.VERSION} {dbfs} {number}" for number in range(count)]
        if missing := [(key, seeded(key)) for key in keys if not self.cache.count(key)]:
            sounds = ((key, synthetic.at_level(make(rng), rng.uniform(*dbfs))) for key, rng in missing)
            self._compute((n, Job(key), Window(audio, SAMPLE_RATE)) for n, (key, audio) in enumerate(sounds))
        rows, each = np.concatenate([self.cache.get(key) for key in keys]), np.ones(count, int)
        names, known = np.full(count, label), np.full(count, label == BACKGROUND)
        return Examples(*_columns(rows), names, known, np.array(keys), each == 0, -each, *_ends(rows))

    def heard(self, examples: Examples, clips: Sequence[Clip]) -> Heard:
        """Unaltered examples as the daemon would store them, so that they can go through `decide`.

        A bundle remembers only whole windows, so for one of its own examples each view is taken to be the whole.
        """
        parts = []
        for row, (owner, offset_s) in enumerate(zip(examples.clips, examples.offsets_s, strict=True)):
            if owner >= 0:
                heard = self.cache.get_heard(self.key(clips[owner]))
                parts.append(heard[[np.abs(heard.records["offset_s"] - offset_s).argmin()]])
            elif self.cache.count(key := str(examples.recordings[row])):
                parts.append(self.cache.get_heard(key))
            else:
                parts.append(self._remembered(examples, row))
        return Heard.join(parts)

    def _remembered(self, examples: Examples, row: int) -> Heard:
        views, window = len(self.encoder.views_s), Window(np.zeros(0), SAMPLE_RATE)
        embeddings = np.tile(examples.embeddings[row], (1, 1 + views, 1))
        logits = np.full((1, 2, views, self.encoder.species), -np.inf)
        track = np.full((1, salience.STEPS), 2 * salience.CALLING * examples.calling[row])
        return Heard.of(self.encoder, [window], Encoded(embeddings, logits, examples.profiles[[row]], track))

    def _missing(self, jobs: Sequence[Job]) -> list[Job]:
        return [job for job in jobs if not self.cache.count(job.key)]

    def _entries(self, todo: list[tuple[Clip, list[Job]]], title: str) -> Iterator[_Entry]:
        def heard(windows: Iterator[tuple[int, Window]]) -> Iterator[_Entry]:
            for place, window in windows:
                yield from ((place, job, own) for job in todo[place][1] if (own := self._as_heard(window, job)))

        files = map(heard, by_file([clip for clip, _ in todo]))
        by_clip = groupby(read_ahead(files, max(1, decoder_count()), _AHEAD), lambda entry: entry[0])
        for _, entries in tqdm(by_clip, title, len(todo), unit="clip", mininterval=1):
            yield from entries

    def _as_heard(self, window: Window, job: Job) -> Window | None:
        if job.make:
            audio = job.make(window.heard(), seeded(f"{job.key} {window.index}"))
            return Window(audio, SAMPLE_RATE, offset_s=window.offset_s)
        if not self._first_5_s:
            return window
        if window.index:
            return None
        audio = window.heard()[:_PUBLISHED_SAMPLES]
        return Window(np.pad(audio, (0, WINDOW_SAMPLES - len(audio))), SAMPLE_RATE)

    def _compute(self, entries: Iterable[_Entry]) -> None:
        part = int(self._first_5_s and isinstance(self.encoder, BirdMAE))  # its first view is the published input

        def start(batch: list[_Entry]) -> Callable[[], Iterator[tuple[_Entry, Floats, Heard]]]:
            windows = [window for _, _, window in batch]
            wait = self.runtime.start(windows)

            def finish() -> Iterator[tuple[_Entry, Floats, Heard]]:
                heard = Heard.of(self.encoder, windows, encoded := wait())
                stands_out = Views(heard, self.encoder.views_s).stands_out
                times = heard.records["offset_s"], heard.records["duration_s"]
                rows = np.column_stack([encoded.embeddings[:, part], encoded.profiles, stands_out, *times])
                return ((entry, rows[n], heard[n : n + 1]) for n, entry in enumerate(batch))

            return finish

        for _, results in groupby(overlapped(entries, self.runtime.batch_size, start), lambda result: result[0][0]):
            by_job = defaultdict(list)
            for (_, job, _), row, heard in results:
                by_job[job].append((row, heard))
            for job, windows in by_job.items():
                if not job.make:
                    self.cache.put_heard(job.key, Heard.join([heard for _, heard in windows]))
                self.cache.put(job.key, np.stack([row for row, _ in windows]))


def seeded(key: str) -> np.random.Generator:
    return np.random.default_rng(list(hashlib.sha256(key.encode()).digest()[:16]))


def _columns(rows: Floats) -> tuple[Floats, Floats]:
    return rows[:, :-_EXTRA], rows[:, -_EXTRA:-3]


def _ends(rows: Floats) -> tuple[Floats, Bools]:
    """Their offsets, and whether something stands out in each."""
    return rows[:, -2], rows[:, -3] > 0


def _recordings(clips: Sequence[Clip], owners: np.ndarray, offsets_s: Floats) -> np.ndarray:
    """Each row's recording. A label that is only one or two long files is split into stretches of those."""
    by_label = defaultdict(set)
    for clip in clips:
        by_label[clip.label].add(clip.recording)
    return np.array([
        clip.recording if len(by_label[clip.label]) >= MIN_RECORDINGS else f"{clip.recording}+{offset_s // 16:.0f}"
        for clip, offset_s in zip((clips[owner] for owner in owners), offsets_s, strict=True)
    ])  # fmt: skip
