"""Creating the store, and bringing an earlier format up to date. Each step is one transaction."""

import json
import sqlite3
from collections.abc import Iterator
from importlib.resources import files

from bioprof_daemon.records import short_hash
from bioprof_daemon.store import attaching

VERSION = 2
_ROLL_UPS = ("CREATE INDEX", "CREATE TRIGGER")
_FORMAT_1_TABLES: tuple[str, ...] = (
    "actions",
    "alerts",
    "clips",
    "embeddings",
    "events",
    "flat_windows",
    "groups",
    "lessons",
)
_FORMAT_1_TABLES += ("recordings", "spaces")
_UNCHANGED = ("cursors", "facts", "gaps")


def bring_up_to_date(connection: sqlite3.Connection) -> None:
    connection.executescript("PRAGMA journal_mode = WAL; PRAGMA foreign_keys = OFF; BEGIN IMMEDIATE")
    try:
        with connection:
            (version,) = connection.execute("PRAGMA user_version").fetchone()
            if version == 0:
                _run(connection, list(_schema()))
            elif version == 1:
                _from_format_1(connection)
            connection.execute(f"PRAGMA user_version = {VERSION}")
    finally:
        connection.execute("PRAGMA foreign_keys = ON")


def _schema() -> Iterator[str]:
    lines = (line.partition("--")[0] for line in files(__package__).joinpath("schema.sql").read_text().splitlines())
    statement = ""
    for line in lines:
        if sqlite3.complete_statement(statement := f"{statement}\n{line}"):
            yield statement.strip()
            statement = ""


def _run(connection: sqlite3.Connection, statements: list[str]) -> None:
    """`executescript` would commit first."""
    for statement in statements:
        connection.execute(statement)


def _from_format_1(connection: sqlite3.Connection) -> None:
    derived = "SELECT type, name FROM sqlite_schema WHERE type != 'table' AND sql IS NOT NULL"
    _run(connection, [f"DROP {kind} {name}" for kind, name in connection.execute(derived)])
    _run(connection, [f"ALTER TABLE {name} RENAME TO old_{name}" for name in (*_FORMAT_1_TABLES, *_UNCHANGED)])
    _run(connection, ["DROP TABLE activity", *(own for own in _schema() if not own.startswith(_ROLL_UPS))])
    connection.create_function("short_hash", -1, short_hash, deterministic=True)
    connection.create_function("word", 2, _signature_part, deterministic=True)
    _join_reanalyses(connection)
    _run(connection, [f"INSERT INTO {name} SELECT * FROM old_{name}" for name in _UNCHANGED])
    _run(connection, _COPY_FORMAT_1.split(";"))
    _run(connection, [own for own in _schema() if own.startswith(_ROLL_UPS)])
    _copy_labels(connection)
    _run(connection, [f"DROP TABLE old_{name}" for name in (*_FORMAT_1_TABLES, *_UNCHANGED)])
    _run(connection, ["DROP TABLE temp.analyses", "DROP TABLE temp.moved"])


def _signature_part(signature: str, place: int) -> int:
    return int(signature.split()[place]) % 2**63 if signature else 0


def _join_reanalyses(connection: sqlite3.Connection) -> None:
    """In format 1 each reanalysis was a recording of its own, whose key was a hash of the one before and its bundle.

    `temp.analyses` gives each the id of the current analysis and the key of the first, which the recording keeps.
    """
    rows = connection.execute("SELECT id, key, run, shown FROM old_recordings ORDER BY id").fetchall()
    runs, first = {row["run"] for row in rows} - {""}, {row["key"]: row["key"] for row in rows}
    for row in rows:
        for later in filter(first.__contains__, (short_hash(row["key"], run) for run in runs)):
            first[later] = first[row["key"]]
    current = {first[row["key"]]: row["id"] for row in sorted(rows, key=lambda row: row["shown"])}
    connection.execute("CREATE TEMP TABLE analyses (id INTEGER PRIMARY KEY, current INTEGER, key TEXT)")
    values = ((row["id"], current[first[row["key"]]], first[row["key"]]) for row in rows)
    connection.executemany("INSERT INTO analyses VALUES (?, ?, ?)", values)


# Of two analyses of a recording with one bundle, the current one is kept, else the later. An event's `also` becomes
# a detection of its own. It was stored without a score, so it gets the least that it can have had.
_COPY_FORMAT_1 = """
INSERT INTO recordings
SELECT r.id, a.key, source, recorder, start, utc_offset_s, time_source, time_flag,
       iif(time_source IN ('guano', 'audiomoth', 'wamd'), NULL, ''), hop_s, channel, outcome, reason, NULL, next_window,
       firm_windows, analysed_s, duration_s, rate, path, file, source, word(signature, 0), word(signature, 1),
       word(signature, 2), inode, head, mark_bytes, mark, mark, NULL,
       '', NULL, NULL, NULL, NULL, 0, NULL, ''
FROM old_recordings r JOIN analyses a ON a.id = r.id WHERE a.current = r.id;

INSERT INTO flat_windows SELECT *, 0 FROM old_flat_windows WHERE recording IN (SELECT id FROM recordings);
INSERT INTO spaces (id, embedding_id, scaling) SELECT * FROM old_spaces;
INSERT INTO lessons SELECT *, 1 FROM old_lessons;
INSERT INTO alerts SELECT *, NULL, NULL, NULL FROM old_alerts;

CREATE TEMP TABLE moved AS
SELECT recording, bundle, current, row_number() OVER (
    PARTITION BY current, bundle ORDER BY recording = current DESC, replaces IS NULL DESC, recording DESC
) = 1 AS is_kept
FROM (SELECT DISTINCT recording, bundle FROM old_events)
JOIN analyses a ON a.id = recording JOIN old_recordings r ON r.id = recording;
CREATE INDEX temp.moved_analysis ON moved (recording, bundle);

INSERT INTO events (seq, id, recording, window, channel, offset_s, duration_s, start, hour, kind, nearest, knownness,
                    threshold, bundle, group_id, likeness, fresh, replayed, shown, clip, speech)
SELECT seq, e.id, current, window, e.channel, offset_s, e.duration_s, e.start, hour, iif(known, 'detection', 'unknown'),
       nearest, knownness, threshold, e.bundle, group_id, iif(known, NULL, merit), fresh, run != '',
       e.recording = current, c.name, speech
FROM old_events e CROSS JOIN moved m ON m.recording = e.recording AND m.bundle = e.bundle AND is_kept
JOIN old_recordings r ON r.id = e.recording LEFT JOIN old_clips c ON c.event = seq ORDER BY seq;

DELETE FROM sqlite_sequence WHERE name IN ('events', 'alerts');
INSERT INTO sqlite_sequence SELECT substr(name, 5), seq FROM sqlite_sequence WHERE name IN ('old_events', 'old_alerts');

INSERT INTO events (id, recording, window, channel, offset_s, duration_s, start, hour, kind, nearest, knownness,
                    threshold, bundle, replayed, shown, clip, speech)
SELECT short_hash(e.id, 1), e.recording, e.window, e.channel, e.offset_s, e.duration_s, e.start, e.hour, 'detection',
       also, e.threshold, e.threshold, e.bundle, 1, e.shown, e.clip, e.speech
FROM old_events JOIN events e USING (seq) WHERE also IS NOT NULL;

INSERT INTO sketches SELECT event, space, sketch FROM old_embeddings JOIN events ON seq = event;
INSERT INTO event_vectors SELECT event, vector FROM old_embeddings JOIN events ON seq = event;

INSERT INTO clips
SELECT name, coalesce(a.current, 0), coalesce(e.channel, 0), coalesce(e.offset_s, -1), coalesce(e.duration_s, 0), bytes,
       NULL, 0
FROM old_clips c LEFT JOIN old_events e ON e.seq = c.event
LEFT JOIN old_recordings r ON r.key = c.recording LEFT JOIN analyses a ON a.id = r.id;

INSERT INTO groups SELECT id, space, mean, weight, 0, merged_into, 0, suggestion FROM old_groups;
UPDATE groups SET count = members FROM (
    SELECT group_id, count(*) AS members FROM events WHERE shown AND group_id IS NOT NULL GROUP BY 1
) WHERE id = group_id
"""


def _copy_labels(connection: sqlite3.Connection) -> None:
    """A label was a column of its clip. One whose event had been taken back keeps its clip, but has no place."""
    connection.execute("""
        INSERT INTO labels
        SELECT c.name, coalesce(a.key, c.recording), n.channel, n.offset_s, n.offset_s + n.duration_s,
               coalesce(iif(known, nearest, 'unknown'), 'unknown'), 1, c.label, NULL, NULL, 0, c.name, 1,
               NULL, NULL, NULL
        FROM old_clips c JOIN clips n USING (name) LEFT JOIN old_events e ON e.seq = c.event
        LEFT JOIN old_recordings r ON r.key = c.recording LEFT JOIN analyses a ON a.id = r.id WHERE c.label IS NOT NULL
        ORDER BY c.event
    """)
    for number, summary, earlier in connection.execute("SELECT * FROM old_actions").fetchall():
        connection.execute("INSERT INTO actions VALUES (?, ?, 0)", (number, summary))
        changes = """INSERT INTO action_labels (action, label, name, time)
                     SELECT ?, name, ?, 0 FROM old_clips WHERE event = ?"""
        connection.executemany(changes, ((number, name, event) for event, name in json.loads(earlier)))
    keys = [key for (key,) in connection.execute("SELECT DISTINCT recording FROM labels")]
    attaching.attach_where_labelled(connection, keys)
