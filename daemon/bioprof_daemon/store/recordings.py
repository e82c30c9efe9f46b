"""Reading and writing recordings' rows, and how far each has got."""

import json
import sqlite3
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from bioprof_daemon.records import Copy, Gap, Item, PlacedWindow, Recording, RecordingState, Signature, Slice
from bioprof_daemon.store import attaching, events
from bioprof_daemon.store.database import Database, insert_rows

_FIELDS = Recording._fields
_COLUMNS = ", ".join(_FIELDS)
_UPSERT = f"""
    INSERT INTO recordings ({_COLUMNS}) VALUES ({", ".join("?" * len(_FIELDS))})
    ON CONFLICT (key) DO UPDATE SET {", ".join(f"{name} = excluded.{name}" for name in _FIELDS)}
    RETURNING id
"""
_ANALYSIS = "hop_s, channel, outcome, reason, failure, next_window, firm_windows, analysed_s, decided_with"
_MAY_BE_STORED = """SELECT EXISTS (SELECT 1 FROM recordings WHERE path = :path AND shown)
    OR EXISTS (SELECT 1 FROM recordings WHERE head = :head) OR EXISTS (SELECT 1 FROM recordings WHERE key = :key)
    OR EXISTS (SELECT 1 FROM recordings WHERE audio_hash = :audio_hash)"""
_RELATIVES = (
    "path = :path",
    "head = :head AND inode = :inode LIMIT 16",
    "audio_hash IN (:audio_hash, :mark) AND start = :start",
    "audio_hash IN (:audio_hash, :mark) AND clock_error_s AND round(start + clock_error_s, 6) = :start",
    "source = :source AND start = :start AND +head = :head",
    "audio_hash IN (:audio_hash, :mark) LIMIT 16",
    "head = :head LIMIT 16",
)


class Stored(NamedTuple):
    id: int
    decided_with: str
    recording: Recording


def _select(db: Database, condition: str, *values: Any) -> list[Recording]:
    return [Recording(*row) for row in db.execute(f"SELECT {_COLUMNS} FROM recordings WHERE {condition}", *values)]


def with_key(db: Database, key: str) -> Recording | None:
    return next(iter(_select(db, "key = ?", key)), None)


def may_be_stored(db: Database, found: Recording) -> bool:
    """Whether it has `relatives`, or its key is taken. For most files this one query settles both."""
    values = {"path": found.path, "head": found.head, "audio_hash": found.audio_hash, "key": found.key}
    return bool(db.connection.execute(_MAY_BE_STORED, values).fetchone()[0])


def relatives(db: Database, found: Recording) -> list[Recording]:
    """Those that a file may be: at its path, with all its audio, or with its first audio.

    Thousands of silent files can share both, so of each kind only a few are taken, the likeliest first.
    """
    values = {name: getattr(found, name) for name in ("path", "audio_hash", "mark", "head", "start", "inode", "source")}
    rows = (
        db.connection.execute(f"SELECT {_COLUMNS} FROM recordings WHERE shown AND {own}", values) for own in _RELATIVES
    )
    return list({row["key"]: Recording(*row) for kind in rows for row in kind}.values())


def is_silent(db: Database, recording: Recording) -> bool:
    flat = (
        "SELECT count(*) FROM flat_windows WHERE recording = (SELECT id FROM recordings WHERE key = ?) AND channel = 0"
    )
    return 0 < recording.next_window == db.value(flat, recording.key)


def copies_of(db: Database, key: str) -> list[bytes]:
    paths = "SELECT c.path FROM copies c JOIN recordings r ON r.id = recording WHERE key = ?"
    return [path for (path,) in db.execute(paths, key)]


def in_batches(db: Database, size: int) -> Iterator[list[Recording]]:
    """All of them, read a batch at a time."""
    for first in range(0, 1 + (db.value("SELECT max(id) FROM recordings") or 0), size):
        yield _select(db, "id >= ? AND id < ?", first, first + size)


def named_by_format_1(db: Database, source: str) -> list[tuple[str, str]]:
    """Each file, and its recorder."""
    named = "SELECT file, recorder FROM recordings WHERE source = ? AND shown AND recorder_from = '' AND file > ''"
    return db.execute(named, source).fetchall()


def count_undated(db: Database, source: str) -> int:
    undated = "SELECT count(*) FROM recordings WHERE source = ? AND shown AND next_window AND time_source = 'mtime'"
    return db.value(undated, source)


def ask_for_replay(db: Database) -> None:
    """After a change to what decides stored recordings: a lesson, a threshold from the page, or their sites."""
    db.set_fact("replay_asked", time.time())


def give_place(db: Database, source: str, place: str) -> None:
    db.execute("UPDATE recordings SET given_place = ?2 WHERE source = ?1 AND given_place IS NOT ?2", source, place)


def of_event(db: Database, event: int) -> Recording | None:
    return next(iter(_select(db, "id = (SELECT recording FROM events WHERE seq = ?)", event)), None)


def live_until(db: Database, source: str, now: float) -> float:
    """When the live audio that is stored of a source ends."""
    last = "SELECT start + analysed_s FROM recordings WHERE source = ? AND shown AND start < ? ORDER BY start DESC"
    return db.value(last, source, now) or 0


def analysed(db: Database, sources: Sequence[str]) -> list[Stored]:
    """Those that have been heard or have failed, in order of time; of all sources, if none is given."""
    heard = f"""SELECT id, decided_with, {_COLUMNS} FROM recordings WHERE shown AND (next_window OR outcome = 'failed')
                AND rate AND (?1 = '[]' OR source IN (SELECT value FROM json_each(?1))) ORDER BY start, id"""
    return [Stored(row[0], row[1], Recording(*row[2:])) for row in db.execute(heard, json.dumps(sources))]


def settled_files(db: Database, source: str, channel: str) -> dict[bytes, Signature]:
    """By path: the files that need nothing more unless they change.

    One that failed is tried again with another `channel`; and at each start if the error was unexpected, because an
    upgrade may have mended that.
    """
    settled = """
        SELECT path, size, mtime_ns, ctime_ns FROM copies WHERE found_in = ?1 UNION ALL
        SELECT path, size, mtime_ns, ctime_ns FROM recordings WHERE path IS NOT NULL AND shown AND found_in = ?1
        AND (outcome = 'done' OR (outcome = 'failed' AND channel = ?2 AND failure IS NOT 'unexpected'))"""
    return {path: (size, mtime_ns, ctime_ns) for path, size, mtime_ns, ctime_ns in db.execute(settled, source, channel)}


def save(connection: sqlite3.Connection, state: RecordingState) -> int:
    """Returns the recording's id."""
    recording = state.recording
    if recording.path and not recording.replaces:
        _vacate(connection, recording.path, recording.key)
    times = "SELECT start, utc_offset_s FROM recordings WHERE key = ?"
    earlier = connection.execute(times, (recording.key,)).fetchone()
    (number,) = connection.execute(_UPSERT, recording).fetchone()
    if state.retract:
        events.retract(connection, number, recording.next_window)
        _take_back(connection, number, recording.next_window)
    if earlier and tuple(earlier) != (recording.start, recording.utc_offset_s):
        connection.execute(
            "UPDATE events SET start = ?1 + offset_s, hour = CAST((?1 + offset_s + ?2) / 3600 AS INTEGER) "
            "WHERE recording = ?3",
            (recording.start, recording.utc_offset_s, number),
        )
    return number


def save_copy(connection: sqlite3.Connection, copy: Copy) -> None:
    file = copy.file
    _vacate(connection, file.path, copy.of)
    keep = "INSERT INTO copies SELECT ?1, id, ?, ?, ?, ? FROM recordings WHERE key = ? AND path IS NOT ?1"
    connection.execute(keep, (file.path, file.found_in, *file.signature, copy.of))


def _vacate(connection: sqlite3.Connection, path: bytes | None, key: str) -> None:
    """The file at `path` now belongs to the recording `key`. An earlier failure to read it is forgotten."""
    others = "path = ? AND shown AND key != ?"
    connection.execute(f"DELETE FROM recordings WHERE {others} AND outcome = 'failed' AND NOT next_window", (path, key))
    connection.execute(f"UPDATE recordings SET path = NULL WHERE {others}", (path, key))
    connection.execute("DELETE FROM copies WHERE path = ?", (path,))


def _take_back(connection: sqlite3.Connection, recording: int, first_window: int) -> None:
    for table in ("events", "heard", "flat_windows"):
        connection.execute(f"DELETE FROM {table} WHERE recording = ? AND window >= ?", (recording, first_window))


def begin_again(connection: sqlite3.Connection, recording: int) -> None:
    """Forget its results, so that its file is read again when it is next met."""
    _take_back(connection, recording, 0)
    reset = "UPDATE recordings SET outcome = 'lost', next_window = 0, firm_windows = 0, analysed_s = 0 WHERE id = ?"
    connection.execute(reset, (recording,))


def advance(connection: sqlite3.Connection, last: Slice[PlacedWindow], firm_windows: int) -> int:
    """Record progress up to `last`, and return the recording's id."""
    update = """UPDATE recordings SET next_window = ?, firm_windows = max(firm_windows, ?), analysed_s = ?
                WHERE key = ? RETURNING id"""
    window = last.windows[0]
    values = window.index + 1, firm_windows, window.offset_s + window.duration_s, last.recording.key
    return connection.execute(update, values).fetchone()[0]


def decided(connection: sqlite3.Connection, stretches: Iterable[tuple[int, str, bool]]) -> None:
    """Each is a recording's id, a hash of what decided some of its windows, and whether those began with its first."""
    update = """UPDATE recordings SET decided_with = iif(?3 OR decided_with = ?2, ?2, '')
                WHERE id IN (SELECT value FROM json_each(?1))"""
    for how, alike in groupby(stretches, lambda own: own[1:]):
        connection.execute(update, (json.dumps([own[0] for own in alike]), *how))


def mark_flat(connection: sqlite3.Connection, windows: Iterable[tuple[int, int, int]]) -> None:
    connection.executemany("INSERT OR IGNORE INTO flat_windows VALUES (?, ?, ?)", windows)


def take_over(connection: sqlite3.Connection, again: Recording, bundle: str) -> None:
    """The results of hearing a recording's audio again become its own."""
    find = "SELECT id FROM recordings WHERE key = ?"
    (own,), (new,) = (connection.execute(find, (key,)).fetchone() for key in (again.replaces, again.key))
    events.retire(connection, own, bundle)
    connection.execute("UPDATE events SET recording = ?, shown = 1 WHERE recording = ?", (own, new))
    for table in ("heard", "flat_windows"):
        connection.execute(f"DELETE FROM {table} WHERE recording = ?", (own,))
    for table in ("heard", "flat_windows", "clips"):
        connection.execute(f"UPDATE {table} SET recording = ? WHERE recording = ?", (own, new))
    copy = f"UPDATE recordings SET ({_ANALYSIS}) = (SELECT {_ANALYSIS} FROM recordings WHERE id = ?) WHERE id = ?"
    connection.execute(copy, (new, own))
    connection.execute("DELETE FROM recordings WHERE id = ?", (new,))
    attaching.attach(connection, own)


def abandon_hearings(db: Database, but: Iterable[str]) -> None:
    """Forget the second hearings that were interrupted, except those with the keys in `but`, which will go on."""
    stale = "DELETE FROM recordings WHERE NOT shown AND key NOT IN (SELECT value FROM json_each(?))"
    db.execute(stale, json.dumps(list(but)))


def save_progress(connection: sqlite3.Connection, items: Sequence[Item]) -> tuple[dict[str, int], list[RecordingState]]:
    """Returns the ids of the recordings that have slices, and the closing states that must follow their events."""
    states: dict[str, list[RecordingState]] = defaultdict(list)
    last: dict[str, Slice[PlacedWindow]] = {}
    firm: dict[str, int] = {}
    for item in items:
        if isinstance(item, Gap):
            gap = item.source, item.start, item.end, item.reason
            connection.execute("REPLACE INTO gaps VALUES (?, ?, ?, ?)", gap)
            connection.execute("DELETE FROM gaps WHERE source = ? AND start = ? AND end <= start", gap[:2])
        elif isinstance(item, RecordingState):
            states[item.recording.key].append(item)
        elif isinstance(item, Slice):
            last[item.recording.key] = item
            if item.firm:
                firm[item.recording.key] = item.windows[0].index + 1
    paths = Counter(path for own in states.values() for path in {state.recording.path for state in own})
    whole = {key: own[-1].recording for key, own in states.items() if key in last and _is_whole_visit(own)}
    rows, later = _insert_new(connection, [own for own in whole.values() if paths[own.path] == 1]), []
    for key, own in states.items():
        if key in whole:
            rows[key] = rows.get(key) or save(connection, own[-1])
            del last[key]
            continue
        for state in own:
            if state.receipt:
                later.append(state)
            else:
                save(connection, state)
    return rows | {key: advance(connection, item, firm.get(key, 0)) for key, item in last.items()}, later


def _insert_new(connection: sqlite3.Connection, found: list[Recording]) -> dict[str, int]:
    """Short files come by the thousand, so these are stored together. Returns their ids, or none if any isn't new."""
    keys, paths = json.dumps([own.key for own in found]), [own.path for own in found]
    with_keys, places = "FROM recordings WHERE key IN (SELECT value FROM json_each(?))", ", ".join("?" * len(found))
    known = f"""SELECT 1 {with_keys} UNION ALL SELECT 1 FROM recordings WHERE path IN ({places}) AND shown
                UNION ALL SELECT 1 FROM copies WHERE path IN ({places})"""
    if not found or connection.execute(known, (keys, *paths, *paths)).fetchone():
        return {}
    insert_rows(connection, f"recordings ({_COLUMNS})", found)
    return json.loads(connection.execute(f"SELECT json_group_object(key, id) {with_keys}", (keys,)).fetchone()[0])


def _is_whole_visit(states: list[RecordingState]) -> bool:
    """Then, as for a short file, the closing state says it all, unless earlier events are to be changed."""
    opens_and_closes = [bool(state.receipt) for state in states] == [False, True]
    return opens_and_closes and not states[0].retract and not states[0].recording.replaces
