"""Hearing training audio through a cache on disk, so that the encoder hears each file once.

The cache's keys come from a file's content, never from its name.
"""

import hashlib
import json
import logging
import os
import sqlite3
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from pathlib import Path

import numpy as np
from tqdm import tqdm

from bioprof_model.audio import SAMPLE_RATE, WINDOW_SAMPLES, profile, synthetic
from bioprof_model.audio.decode import open_audio
from bioprof_model.audio.parallel import Decoders, decoder_count
from bioprof_model.audio.windows import Window, as_floats, cut
from bioprof_model.encoders import BirdMAE, Encoder
from bioprof_model.errors import AudioError, BioprofError
from bioprof_model.heard import HeardWindows, Layout
from bioprof_model.runtimes.base import Device, Runtime
from bioprof_model.runtimes.devices import open_runtime
from bioprof_model.support.arrays import Floats, Samples
from bioprof_model.support.files import cache_dir, sole_writer
from bioprof_model.support.overlap import overlapped, read_ahead
from bioprof_model.training.data import augment
from bioprof_model.training.data.clip import Clip

_PUBLISHED_SAMPLES = 5 * SAMPLE_RATE
_AHEAD = 9
"""Windows read from a file before its turn: all of a clip's altered copies."""
_WINDOWS_A_PART = 256


class EmbeddingCache:
    def __init__(self, embedding_id: str) -> None:
        path = cache_dir() / "embeddings" / f"{embedding_id}.sqlite"
        path.parent.mkdir(parents=True, exist_ok=True)
        self._folder = path.parent
        self._db = sqlite3.connect(path, timeout=60, isolation_level=None)
        try:
            self._db.executescript("""
                PRAGMA journal_mode = WAL;
                PRAGMA synchronous = NORMAL;
                CREATE TABLE IF NOT EXISTS files (path BLOB PRIMARY KEY, stat TEXT, digest TEXT) WITHOUT ROWID;
                CREATE TABLE IF NOT EXISTS rows (key TEXT PRIMARY KEY, count INTEGER, data BLOB);
                CREATE TABLE IF NOT EXISTS parts (
                    key TEXT, part INTEGER, is_last INTEGER, layout TEXT, heard BLOB, exact BLOB, UNIQUE (key, part)
                );
            """)
        except sqlite3.DatabaseError as error:
            raise BioprofError(f"the embedding cache {path} can't be used ({error}); delete it") from error

    def digest(self, path: Path) -> str:
        stat = path.stat()
        key = os.fsencode(path.absolute()), f"{stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}"
        if found := self._db.execute("SELECT digest FROM files WHERE path = ? AND stat = ?", key).fetchone():
            return found[0]
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()[:32]
        self._replace("files", *key, digest)
        return digest

    def has_heard(self, key: str) -> bool:
        return bool(self._db.execute("SELECT 1 FROM parts WHERE key = ? AND is_last", (key,)).fetchone())

    def heard(self, key: str) -> Iterator[tuple[HeardWindows, Floats]]:
        """A part at a time, each with its whole windows' embeddings before rounding."""
        parts = self._db.execute("SELECT part FROM parts WHERE key = ? ORDER BY part", (key,)).fetchall()
        for (part,) in parts:
            one = "SELECT layout, heard, exact FROM parts WHERE key = ? AND part = ?"
            layout, data, exact = self._db.execute(one, (key, part)).fetchone()
            heard = HeardWindows.from_bytes(Layout(*json.loads(layout)), data)
            yield heard, np.frombuffer(exact, np.float32).reshape(len(heard), -1)

    def put_heard(self, key: str, part: int, is_last: bool, heard: HeardWindows, exact: Floats) -> None:
        data = heard.to_bytes(), exact.astype(np.float32).tobytes()
        self._replace("parts", key, part, is_last, json.dumps(heard.layout), *data)

    def array(self, key: str) -> Floats | None:
        found = self._db.execute("SELECT count, data FROM rows WHERE key = ?", (key,)).fetchone()
        return np.frombuffer(found[1], np.float32).reshape(found[0], -1) if found else None

    def put_array(self, key: str, rows: Floats) -> Floats:
        self._replace("rows", key, len(rows), rows.astype(np.float32).tobytes())
        return rows.astype(np.float32)

    def _replace(self, table: str, *row: object) -> None:
        with sole_writer(self._folder):
            self._db.execute(f"REPLACE INTO {table} VALUES ({', '.join('?' * len(row))})", row)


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

    def hear(self, clips: Sequence[Clip], title: str = "embedding") -> list[str]:
        """Returns each one's key in the cache."""
        keys = list(map(self.key, clips))
        self.run(clips, [[Job(key)] for key in keys], title)
        return keys

    def run(self, clips: Sequence[Clip], jobs: Sequence[Sequence[Job]], title: str) -> None:
        """Do each clip's jobs, unless the cache has them."""
        missing = ([job for job in own if not self.cache.has_heard(job.key)] for own in jobs)
        if todo := [(clip, own) for clip, own in zip(clips, missing, strict=True) if own]:
            self._compute(self._entries(todo, title))

    def invent(self, make: Callable[[np.random.Generator], Floats], count: int, dbfs: tuple[float, float]) -> list[str]:
        """Hear examples of a synthetic sound, at levels within `dbfs`. Returns their keys."""
        keys = [f"{make.__name__}{augment.VERSION} {dbfs} {number}" for number in range(count)]
        if missing := [(key, seeded(key)) for key in keys if not self.cache.has_heard(key)]:
            sounds = ((key, synthetic.at_level(make(rng), rng.uniform(*dbfs))) for key, rng in missing)
            self._compute((n, Job(key), Window(audio, SAMPLE_RATE)) for n, (key, audio) in enumerate(sounds))
        return keys

    def _entries(self, todo: list[tuple[Clip, list[Job]]], title: str) -> Iterator[_Entry]:
        def heard(windows: Iterator[tuple[int, Window]]) -> Iterator[_Entry]:
            for place, window in windows:
                yield from ((place, job, own) for job in todo[place][1] if (own := self._as_heard(window, job)))

        files = map(heard, _by_file([clip for clip, _ in todo]))
        by_clip = groupby(read_ahead(files, max(1, decoder_count()), _AHEAD), lambda entry: entry[0])
        for _, entries in tqdm(by_clip, title, len(todo), unit="clip", mininterval=1):
            yield from entries

    def _as_heard(self, window: Window, job: Job) -> Window | None:
        if job.make:
            audio = job.make(window.at_32_khz(), seeded(f"{job.key} {window.index}"))
            return Window(audio, SAMPLE_RATE, window.index, window.offset_s, len(audio) / SAMPLE_RATE)
        if not self._first_5_s:
            return window
        if window.index:
            return None
        audio = window.at_32_khz()[:_PUBLISHED_SAMPLES]
        return Window(np.pad(audio, (0, WINDOW_SAMPLES - len(audio))), SAMPLE_RATE)

    def _compute(self, entries: Iterable[_Entry]) -> None:
        part = int(self._first_5_s and isinstance(self.encoder, BirdMAE))  # its first view is the published input

        def start(batch: list[_Entry]) -> Callable[[], Iterator[tuple[_Entry, Floats, HeardWindows]]]:
            windows = [window for _, _, window in batch]
            wait = self.runtime.start(windows)

            def finish() -> Iterator[tuple[_Entry, Floats, HeardWindows]]:
                heard = HeardWindows.of(self.encoder, windows, encoded := wait())
                exact = encoded.embeddings[:, part]
                return ((entry, exact[n], heard[n : n + 1]) for n, entry in enumerate(batch))

            return finish

        for _, results in groupby(overlapped(entries, self.runtime.batch_size, start), lambda result: result[0][0]):
            held: dict[Job, list[tuple[Floats, HeardWindows]]] = defaultdict(list)
            stored: dict[Job, int] = defaultdict(int)
            for (_, job, _), exact, heard in results:
                if len(held[job]) == _WINDOWS_A_PART:
                    self._store(job, stored[job], False, held.pop(job))
                    stored[job] += 1
                held[job].append((exact, heard))
            for job, windows in held.items():
                self._store(job, stored[job], True, windows)

    def _store(self, job: Job, part: int, is_last: bool, windows: list[tuple[Floats, HeardWindows]]) -> None:
        exact, heard = zip(*windows, strict=True)
        self.cache.put_heard(job.key, part, is_last, HeardWindows.join(heard), np.stack(exact))


def seeded(key: str) -> np.random.Generator:
    return np.random.default_rng(list(hashlib.sha256(key.encode()).digest()[:16]))


def _by_file(clips: Sequence[Clip]) -> Iterator[Iterator[tuple[int, Window]]]:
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
