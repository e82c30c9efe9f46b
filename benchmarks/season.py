"""Each command's time on a season's store and on a tenth of it, start-up included. None should grow over tenfold.

A season is `--hours` of ten-minute files from five recorders. The three recordings in `--data` are analysed once, and
their stored windows are copied to the rest, which a replay then decides. `evaluate` gets annotated audio of its own.
"""

import argparse
import os
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from bioprof_daemon.records import RecordingState
from bioprof_daemon.review import labels
from bioprof_daemon.store import recordings
from bioprof_daemon.store.database import Database
from running import seconds
from soundscapes import BIOPROF, PLACES, analyse

RECORDERS, LABELS_AN_HOUR, EVALUATED_SHARE = 5, 0.5, 0.005
FORMATS = "csv parquet raven audacity birdnet birdnet-csv effort history species darwin-core clips"


def copy_to_a_season(db, hours):
    """Half of each day is recorded."""
    originals = recordings.analysed(db, [])
    with db.transaction() as connection:
        for number in range(6 * hours - len(originals)):
            source, (turn, unit) = originals[number % len(originals)], divmod(number, RECORDERS)
            facts = {"key": f"copy{number}", "recorder": f"unit{unit}", "path": None, "file": f"{number}.mp3"}
            copy = source.recording._replace(**facts, start=1_714_521_600 + 1200 * turn, time_source="name")
            connection.execute(
                """INSERT INTO heard (recording, window, channel, space, record, checksum)
                   SELECT ?, window, channel, space, record, checksum FROM heard WHERE recording = ?""",
                (recordings.save(connection, RecordingState(copy)), source.id),
            )


def confirm_some(db, count):
    spread = "SELECT seq, name FROM events WHERE kind = 'detection' AND shown ORDER BY clip IS NOT NULL, id LIMIT ?"
    saved = "SELECT seq, name FROM events WHERE kind = 'detection' AND shown AND clip IS NOT NULL LIMIT ?"
    for seq, name in [*db.execute(spread, count), *db.execute(saved, count // 10)]:
        labels.label_clips(db, [seq], name)


def annotated(folder, data, count):
    """Copies of the recordings, each made distinct by a few bytes at its end so that none comes from the cache."""
    header, *rows = (data / "labels.csv").read_text().splitlines()
    folder.mkdir()
    table, files = [header], sorted(data.glob("*.mp3"))
    for number in range(count):
        file = files[number % len(files)]
        (folder / f"{number}.mp3").write_bytes(
            file.read_bytes() + b"TAG" + f"{folder} {number}".encode()[-125:].ljust(125)
        )
        table += [row.replace(file.name, f"{number}.mp3") for row in rows if row.startswith(file.name)]
    (folder / "labels.csv").write_text("\n".join(table))
    return folder


def times(work, data, hours, model):
    analyse(data, state := work / "state", *model)
    flags = "--state-dir", state, "--config", os.devnull
    with closing(Database(state)) as db:
        copy_to_a_season(db, hours)
    yield "reanalyse", seconds(*BIOPROF, "reanalyse", *flags)
    with closing(Database(state)) as db:
        confirm_some(db, round(hours * LABELS_AN_HOUR))
        print(f"{hours} hours, {db.value('SELECT count(*) FROM events')} events", file=sys.stderr)
    for kind in FORMATS.split():
        out = work / (f"out.{kind}" if kind in ("csv", "parquet", "effort", "species", "darwin-core") else kind)
        yield f"export --format {kind}", seconds(*BIOPROF, "export", *flags, "--format", kind, "--out", out)
    yield "export --bouts", seconds(*BIOPROF, "export", *flags, "--bouts", "--out", work / "bouts.csv")
    yield "report", seconds(*BIOPROF, "report", *flags, "--out", work / "report.html")
    yield "teach, with its replay", seconds(*BIOPROF, "teach", "--force", *flags)
    folder = annotated(work / "annotated", data, max(1, round(6 * hours * EVALUATED_SHARE)))
    yield "evaluate", seconds(*BIOPROF, "evaluate", folder, *flags, *model)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="holds sapsucker-woods/")
    parser.add_argument("--encoder", default="birdnet")
    parser.add_argument("--hours", type=int, default=1000)
    options = parser.parse_args()
    columns, species = [], ("--at", PLACES["sapsucker-woods"], "--encoder", options.encoder)
    for size in (options.hours // 10, options.hours):
        with tempfile.TemporaryDirectory() as scratch:
            columns.append(dict(times(Path(scratch), options.data.absolute() / "sapsucker-woods", size, species)))
    for name, small in columns[0].items():
        print(f"{name:30} {small:7.1f} s {columns[1][name]:7.1f} s {columns[1][name] / small:5.1f}x")
