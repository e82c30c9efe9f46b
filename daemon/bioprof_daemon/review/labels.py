"""What a person has said about clips, and taking it back."""

import json
import re
import shutil
from collections.abc import Iterable
from pathlib import Path

from bioprof_daemon.store.clips import clip_path
from bioprof_daemon.store.database import Database
from bioprof_model.errors import BioprofError
from bioprof_model.labels import UNKNOWN, label_folder, tidy_label

DROPPED = ""
MAX_LABEL, MAX_CLIPS = 80, 1000
_UNDO_DEPTH = 200


def known_names(db: Database) -> list[str]:
    """The served classes and those being taught."""
    taught = (label for (label,) in db.execute("SELECT DISTINCT label FROM clips WHERE label > ''"))
    return sorted({*(db.fact("serving") or {}).get("labels", []), *taught} - {UNKNOWN}, key=str.casefold)


def label_clips(db: Database, events: Iterable[int], text: str) -> str:
    """Label the clips of `events`, or drop them if `text` is `DROPPED`. Returns a summary."""
    numbers, label = list(events), tidy_label(text)
    if len(numbers) > MAX_CLIPS:
        raise BioprofError(f"label at most {MAX_CLIPS} clips at once")
    if text != DROPPED and not (0 < len(label) <= MAX_LABEL and not re.search(r"[\x00-\x1f\x7f]", label)):
        raise BioprofError(f"a name needs 1 to {MAX_LABEL} printable characters")
    label = next((name for name in known_names(db) if name.casefold() == label.casefold()), label)
    with db.transaction():
        chosen = "event IN (SELECT value FROM json_each(?))"
        earlier = db.execute(f"SELECT event, label FROM clips WHERE {chosen}", json.dumps(numbers)).fetchall()
        if not earlier:
            raise BioprofError("those clips are no longer saved; reload the page")
        db.execute(f"UPDATE clips SET label = ? WHERE {chosen}", label, json.dumps(numbers))
        count = f"{len(earlier)} clip{'s' * (len(earlier) != 1)}"
        summary = f"Labelled {count} “{label}”" if label else f"Dropped {count}"
        db.execute("INSERT INTO actions VALUES (NULL, ?, ?)", summary, json.dumps([tuple(row) for row in earlier]))
        db.execute("DELETE FROM actions WHERE id <= (SELECT max(id) FROM actions) - ?", _UNDO_DEPTH)
    return summary


def undo(db: Database) -> str:
    with db.transaction() as connection:
        if not (action := db.execute("SELECT * FROM actions ORDER BY id DESC").fetchone()):
            raise BioprofError("there is nothing to undo")
        connection.executemany("UPDATE clips SET label = ?2 WHERE event = ?1", json.loads(action["earlier"]))
        db.execute("DELETE FROM actions WHERE id = ?", action["id"])
    return f"Undone: {action['summary']}"


def export_clips(db: Database, folder: Path) -> int:
    """Copy labelled clips into the trainer's layout, named so that it groups them by recording. Returns how many."""
    if folder.exists() and any(folder.iterdir()):
        raise BioprofError(f"{folder} isn't empty, and a clip relabelled since would be in it twice; give a new folder")
    rows = db.execute("SELECT * FROM clips WHERE label > ''").fetchall()
    for row in rows:
        home = folder / (UNKNOWN if row["label"] == UNKNOWN else f"known/{label_folder(row['label'])}")
        home.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(clip_path(db, row["name"]), home / f"{row['recording']}_{row['event']}.wav")
    return len(rows)
