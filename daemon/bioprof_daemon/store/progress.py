"""Recording how far each recording has got, from a batch's items."""

import sqlite3
from collections import defaultdict
from collections.abc import Sequence

from bioprof_daemon.records import Gap, Item, RecordingState, Slice
from bioprof_daemon.store import recordings


def save(connection: sqlite3.Connection, items: Sequence[Item]) -> tuple[dict[str, int], list[RecordingState]]:
    """Returns the ids of the recordings that have slices, and the closing notes that must follow their events."""
    notes: dict[str, list[RecordingState]] = defaultdict(list)
    last: dict[str, Slice] = {}
    firm: dict[str, int] = {}
    for item in items:
        if isinstance(item, Gap):
            gap = item.source, item.start, item.end, item.reason
            connection.execute("REPLACE INTO gaps VALUES (?, ?, ?, ?)", gap)
            connection.execute("DELETE FROM gaps WHERE source = ? AND start = ? AND end <= start", gap[:2])
        elif isinstance(item, RecordingState):
            notes[item.recording.key].append(item)
        elif isinstance(item, Slice):
            last[item.recording.key] = item
            if item.firm:
                firm[item.recording.key] = item.windows[0].index + 1
    rows, later = {}, []
    for key, own in notes.items():
        if key in last and _is_whole_visit(own):
            rows[key] = recordings.save(connection, own[-1])
            del last[key]
            continue
        for note in own:
            if note.receipt:
                later.append(note)
            else:
                recordings.save(connection, note)
    return rows | {key: recordings.advance(connection, item, firm.get(key, 0)) for key, item in last.items()}, later


def _is_whole_visit(notes: list[RecordingState]) -> bool:
    """Then, as for a short file, the closing note says it all, unless earlier events are to be changed."""
    opens_and_closes = [bool(note.receipt) for note in notes] == [False, True]
    return opens_and_closes and not notes[0].retract and not notes[0].recording.replaces
