"""Reading one file: from whatever state it is in, to the items that bring the store up to date."""

import math
import os
import sqlite3
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import count
from pathlib import Path, PurePath
from queue import SimpleQueue

import structlog

from bioprof_daemon.config.settings import Folder, Settings, zone
from bioprof_daemon.monitoring.metrics import Metrics
from bioprof_daemon.records import Copy, Item, PlacedWindow, Recording, RecordingState, Signature, Slice, short_hash
from bioprof_daemon.sources import timestamps
from bioprof_daemon.sources.identity import (
    Identities,
    Match,
    NotYetError,
    SeenFile,
    audio_bytes_of,
    compare,
    has_another_time,
    packet_hash,
    signature,
)
from bioprof_daemon.store import recordings
from bioprof_daemon.store.database import Database
from bioprof_model.audio import MP4_SUFFIXES, WINDOW_S
from bioprof_model.audio.decode import open_audio
from bioprof_model.audio.parallel import Decoders
from bioprof_model.audio.recording import Audio
from bioprof_model.audio.wav import Wav
from bioprof_model.audio.windows import Window, cut_by_time, parse_channel, resume_frame
from bioprof_model.errors import AudioError, BioprofError
from bioprof_model.support.files import printable

Cutter = Callable[[Path, Audio, Recording], Iterator[Sequence[PlacedWindow]]]
_UNDATED_BURST_S = 300
_RESERVED_BYTES = 16_384
"""This many trailing NULs may be space that a copy hasn't reached yet."""
_FILE = (
    "path",
    "file",
    "found_in",
    "size",
    "mtime_ns",
    "ctime_ns",
    "inode",
    "head",
    "mark_bytes",
    "mark",
    "audio_hash",
)
_RECORDER = ("recorder", "recorder_from")
_TIME = (*timestamps.Start._fields, "clock_error_s", "own_offset_s", "own_place")

_log = structlog.get_logger()


@dataclass
class FileVisit:
    folder: Folder
    path: Path
    settled: bool = True
    """The file has stopped changing, so it is complete unless it looks unfinished."""
    abandoned: bool = True
    """It has stopped for so long that it is taken as it is."""
    expected: Signature | None = None
    """The file's signature when those two were judged. A visit may wait long for its turn."""
    redo: Recording | None = None
    """For `bioprof reanalyse`: a second hearing of a stored recording, to begin or go on with."""
    finished: Callable[["FileVisit"], None] = lambda _: None
    """Called once everything from this visit is stored."""
    progressed: Callable[[], None] | None = None
    """Called during slow steps, to show that they are moving."""
    recording: Recording | None = None
    """Kept up to date by the reader."""
    copies: list[Copy] = field(default_factory=list)
    """Set by the reader: this file or the recording's earlier one, if that is only a copy."""
    is_copy: bool = False
    deferred: bool = False
    """Set by the reader if what the file is depends on another that is still being read."""
    error: str | None = None
    """Set by the reader if the system couldn't read the file, which may pass."""


def cut_here(
    path: Path, audio: Audio, recording: Recording, decoders: Decoders | None = None
) -> Iterator[list[Window]]:
    first, hop_s = recording.next_window, recording.hop_s
    start = resume_frame(first, audio.rate, hop_s)
    blocks = decoders.blocks(path, audio, start) if decoders else audio.blocks(start)
    return cut_by_time(blocks, audio.rate, hop_s, parse_channel(recording.channel), first)


class Freshness:
    def __init__(self, fresh_s: float) -> None:
        self._fresh_s, self._lock = fresh_s, threading.Lock()
        self._undated_until: dict[str, float] = {}

    def __call__(self, recording: Recording, end_s: float) -> bool:
        """Ask once for each window; this one ends at `end_s`."""
        now = time.monotonic()
        if recording.replaces or abs(time.time() - recording.start - end_s) > self._fresh_s:
            return False
        if recording.time_source != "mtime":
            return True
        # Copying a card makes every file on it look new. But new audio can't come faster than it is recorded.
        with self._lock:
            until = max(now, self._undated_until.get(recording.source, 0)) + recording.hop_s
            if is_fresh := until <= now + _UNDATED_BURST_S:
                self._undated_until[recording.source] = until
            return is_fresh


class Reader:
    def __init__(self, settings: Settings, db: Database, metrics: Metrics, cutter: Cutter | None = None) -> None:
        self._settings, self._metrics = settings, metrics
        self._identities, self._is_fresh = Identities(db), Freshness(settings.fresh_s)
        self._cutter = cutter or partial(cut_here, decoders=Decoders())
        self._earlier_names = cache(partial(_earlier_names, db))
        self._receipts, self._unstored = count(1), dict[int, FileVisit]()

    def read(self, visit: FileVisit) -> Iterator[Item]:
        """Ends with an item that has a receipt, if there is anything to store."""
        try:
            stat = visit.path.stat()
            if visit.expected and visit.expected != signature(stat):
                visit.settled = visit.abandoned = False
            try:
                with _blaming_the_file():
                    yield from self._read(visit, stat)
            except AudioError as error:
                # A file that is empty or NULs so far may be arriving, and an M4A is unreadable until its last byte.
                may_mend = error.kind in ("empty", "nul_filled") or visit.path.suffix.lower() in MP4_SUFFIXES
                if visit.abandoned or (visit.settled and not may_mend):
                    self._fail(visit, stat, error)
        except FileNotFoundError:
            pass
        except NotYetError:
            visit.deferred = True
        except OSError as error:
            visit.error = f"it can't be read ({error.strerror}), and will be tried again"
            self._report(visit, visit.error, "unreadable")
        if visit.recording is None:
            visit.finished(visit)
            return
        self._unstored[receipt := next(self._receipts)] = visit
        if visit.is_copy:
            yield replace(visit.copies[0], receipt=receipt)
        else:
            yield RecordingState(visit.recording, receipt=receipt)
            yield from visit.copies

    def collect(self, receipts: SimpleQueue[int]) -> None:
        """For ever: finish each visit when the writer says that all of it is stored."""
        while visit := self._unstored.pop(receipts.get()):
            if visit.recording and not visit.is_copy:
                self._identities.release(visit.recording.key)
            visit.finished(visit)

    def _read(self, visit: FileVisit, stat: os.stat_result) -> Iterator[Item]:
        with open_audio(visit.path) as audio, audio_bytes_of(audio, visit.path) as audio_bytes:
            written, audio.while_skipping = audio_bytes.written(), visit.progressed
            is_reserved = audio_bytes.size - written >= _RESERVED_BYTES

            def is_complete() -> bool:
                """A compressed file may show a flaw only as it is read."""
                return visit.abandoned or (visit.settled and not audio.flaw and not is_reserved)

            # A WAV that is being recorded is followed. A copy is waited for: its time may be in the part still to come.
            can_follow = isinstance(audio, Wav) and not audio.layout.trailer_due and not is_reserved
            if not is_complete() and not can_follow:
                return
            mark = audio_bytes.mark(written)
            found = self._describe(visit, stat, audio.chunks, audio.duration_s)._replace(
                rate=audio.rate,
                head=audio_bytes.head(),
                mark_bytes=written,
                mark=mark,
                audio_hash=mark if audio_bytes.is_wav else packet_hash(visit.path, visit.progressed),
            )
            is_unfinished = bool(audio.flaw) or is_reserved or not (visit.settled or visit.abandoned)
            state = self._resume(visit, SeenFile(found, audio_bytes, timestamps.serial_of(audio.chunks), is_unfinished))
            if visit.is_copy and not is_complete():
                visit.recording = None  # it may yet turn out to be more than a copy
            elif state.recording.outcome == "reading":
                yield state
                firm_s = audio.seconds_within(written) if isinstance(audio, Wav) else math.inf
                yield from self._slices(visit, state.recording, audio, firm_s, is_complete)

    def _slices(
        self, visit: FileVisit, recording: Recording, audio: Audio, firm_s: float, is_complete: Callable[[], bool]
    ) -> Iterator[Item]:
        """Audio past `firm_s`, and a last partial window, may still change, so they wait until the file is complete."""
        done, firm, analysed_s = recording.next_window, recording.firm_windows, recording.analysed_s
        try:
            for windows in self._cutter(visit.path, audio, recording):
                end_s = windows[0].offset_s + windows[0].duration_s
                is_firm = end_s <= firm_s and windows[0].duration_s >= WINDOW_S
                if not is_firm and not is_complete():
                    break
                yield Slice(recording, windows, self._is_fresh(recording, end_s), is_firm)
                done, analysed_s = windows[0].index + 1, end_s
                firm = done if is_firm else firm
        finally:
            visit.recording = recording._replace(next_window=done, firm_windows=firm, analysed_s=analysed_s)
        if is_complete():
            self._finish(visit, visit.recording, audio)

    def _describe(
        self, visit: FileVisit, stat: os.stat_result, chunks: dict[bytes, bytes], duration_s: float
    ) -> Recording:
        """The file as a recording that is new."""
        folder, path = visit.folder, visit.path
        relative, (size, mtime_ns, ctime_ns) = PurePath(*path.parts[len(folder.path.parts) :]), signature(stat)
        recorder, recorder_from = timestamps.recorder_of(chunks, relative, folder.name)
        if recorder_from != "metadata":
            recorder = self._earlier_names(folder.name, folder.path).get(recorder, recorder)
        return Recording(
            short_hash(folder.name, os.fsencode(relative)),
            folder.name,
            recorder,
            *timestamps.start_of(chunks, path, zone(folder.timezone), stat.st_mtime, duration_s, folder.time_pattern),
            hop_s=self._settings.hop_s,
            channel=str(folder.channel),
            duration_s=duration_s,
            path=os.fsencode(path),
            file=printable(path),
            found_in=folder.name,
            size=size,
            mtime_ns=mtime_ns,
            ctime_ns=ctime_ns,
            inode=stat.st_ino % 2**63,
            recorder_from=recorder_from,
            own_place=timestamps.place_of(chunks, path.name),
        )

    def _resume(self, visit: FileVisit, file: SeenFile) -> RecordingState:
        """The recording to go on with, which also becomes the visit's."""
        found = file.recording
        if visit.redo:
            if compare(visit.redo, file) not in ("equal", "longer"):
                raise FileNotFoundError  # another file has taken its place
            state = RecordingState(visit.redo)
        elif not isinstance(match := self._identities.claim(file), Match):
            state = RecordingState(match)
        elif match.is_copy:
            state, visit.copies, visit.is_copy = (
                RecordingState(found._replace(outcome="done")),
                [Copy(found, match.old.key)],
                True,
            )
        else:
            state, visit.copies = _continued(match, found), [Copy(match.old, match.old.key)] * match.old_file_remains
        visit.recording = state.recording
        return state

    def _finish(self, visit: FileVisit, recording: Recording, audio: Audio) -> None:
        if not recording.next_window:
            raise AudioError("the file holds no audio", "empty")
        flaws = [audio.flaw, "repaired: samples that are not numbers were read as silence" * audio.repaired]
        reason = "; ".join(filter(None, flaws)) or None
        if reason:
            _log.warning("file analysed in spite of a flaw", file=recording.file, reason=reason)
        visit.recording = recording._replace(outcome="done", reason=reason, failure=None)
        self._metrics.files.labels(recording.source).inc()

    def _fail(self, visit: FileVisit, stat: os.stat_result, error: AudioError) -> None:
        recording = visit.recording or self._resume(visit, SeenFile(self._describe(visit, stat, {}, 0))).recording
        if recording.next_window and error.kind != "unexpected":  # it changed under us; the next visit will tell how
            return
        visit.recording = recording._replace(outcome="failed", reason=str(error), failure=error.kind)
        self._report(visit, str(error), error.kind)

    def _report(self, visit: FileVisit, reason: str, kind: str) -> None:
        _log.warning("file not analysed", file=printable(visit.path), reason=reason)
        self._metrics.failed_files.labels(visit.folder.name, kind).inc()


def _earlier_names(db: Database, source: str, root: Path) -> dict[str, str]:
    """By today's guess: the names that an earlier release gave the same recorders, unless it merged or split them."""
    pairs = {
        (timestamps.recorder_of({}, Path(file).relative_to(root), source)[0], name)
        for file, name in recordings.named_by_format_1(db, source)
        if Path(file).is_relative_to(root) and (name in file or name == source)
    }
    guesses, names = (Counter(pair[side] for pair in pairs) for side in (0, 1))
    return {guess: name for guess, name in pairs if guesses[guess] == names[name] == 1}


@contextmanager
def _blaming_the_file() -> Iterator[None]:
    """An error that nobody foresaw becomes this file's failure. The store's errors still stop the run."""
    try:
        yield
    except (BioprofError, NotYetError, OSError, sqlite3.Error):
        raise
    except Exception as error:
        raise AudioError.unexpected(error) from error


def _continued(match: Match, found: Recording) -> RecordingState:
    """A stored recording, where and as its file now is. A move changes neither its recorder nor its source."""
    old, has_changed = match.old, match.extent == "longer"
    if not old.next_window and old.outcome != "lost":
        return RecordingState(found._replace(key=old.key))
    is_in_place = Path(old.file or "").parent == Path(found.file or "").parent
    is_open = has_changed or old.outcome == "reading"  # then its metadata may only now have come
    if found.time_source == "mtime":
        has_new_time = is_open and old.time_source == "mtime"
    else:
        has_new_time = is_open or old.time_source == "mtime" or has_another_time(old, found)
    names = [*_FILE, *_TIME * has_new_time, *_RECORDER * (match.old_file_remains or (is_open and is_in_place))]
    if old.path == found.path and old.source == old.found_in:  # so a source's new name reaches what it has analysed
        names += ["source", *["recorder"] * (old.recorder == old.source)]
    recording = old._replace(**{name: getattr(found, name) for name in names})
    if old.outcome == "lost":
        return RecordingState(
            recording._replace(outcome="reading", hop_s=found.hop_s, channel=found.channel, duration_s=found.duration_s)
        )
    if not has_changed:
        return RecordingState(recording._replace(outcome="reading") if old.outcome == "failed" else recording)
    firm = old.firm_windows
    firm_s = (firm - 1) * old.hop_s + WINDOW_S if firm else 0
    recording = recording._replace(outcome="reading", next_window=firm, analysed_s=firm_s, duration_s=found.duration_s)
    return RecordingState(recording, retract=firm < old.next_window)
