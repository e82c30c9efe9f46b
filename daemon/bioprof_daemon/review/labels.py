"""What a person has said about clips, and taking it back."""

import re
import sqlite3
import zlib
from collections import defaultdict
from collections.abc import Iterable, Mapping
from io import BytesIO
from pathlib import Path

import soundfile
import structlog

from bioprof_daemon.store import events as event_table
from bioprof_daemon.store import labels
from bioprof_daemon.store.attaching import DROPPED, UNSURE
from bioprof_daemon.store.clips import clip_path
from bioprof_daemon.store.database import Database
from bioprof_daemon.store.labels import Action, Word
from bioprof_model.errors import BioprofError
from bioprof_model.labels import LABEL_FILE, UNKNOWN, folder_label, label_folder, tidy_label
from bioprof_model.support.tables import counted

MAX_LABEL, MAX_CLIPS = 80, 1000


_NOTHING_DONE = {
    "gone": "those sounds have been decided again since; reload the page",
    "changed": "someone has just labelled that; look again before you change it",
}


def known_names(db: Database) -> list[str]:
    """The served classes and species, and the names that people have given."""
    return sorted({*(db.fact("serving") or {}).get("labels", []), *labels.counts(db)} - {UNKNOWN}, key=str.casefold)


def label_clips(
    db: Database, events: Iterable[int] | Mapping[int, object], text: str, who: str = "", sample: str | None = None
) -> Action | None:
    """Label `events`, which may come with their `reviewed` as it was seen. `text` may be `DROPPED` or `UNSURE`.

    Returns None if they have that label already.
    """
    seen = events if isinstance(events, Mapping) else dict.fromkeys(events, ...)
    if len(seen) > MAX_CLIPS:
        raise BioprofError(f"label at most {MAX_CLIPS} clips at once")
    name = text if text in (DROPPED, UNSURE) else _spelt(db, text)

    def summary(count: int, skipped: int) -> str:
        clips, others = counted(count, "clip"), f"; {skipped} that someone else had labelled stay as they are"
        done = {DROPPED: f"Dropped {clips}", UNSURE: f"Marked {clips} as unsure"}
        return done.get(name, f"Labelled {clips} “{name}”") + others * bool(skipped)

    action = labels.say(db, seen, Word(name, _species(db, name), who, sample), summary)
    if isinstance(action, str) and action in _NOTHING_DONE:
        raise BioprofError(_NOTHING_DONE[action])
    return action if isinstance(action, Action) else None


def rename(db: Database, old: str, text: str, is_taught: bool) -> Action:
    """If the new name is in use, the two become one."""
    name = _spelt(db, text, but=old)
    verb = (
        "Merged “{}” into “{}”"
        if name in known_names(db) and name.casefold() != old.casefold()
        else "Renamed “{}” to “{}”"
    )
    if name == old or not (
        action := labels.rename(db, old, Word(name, _species(db, name), ""), is_taught, verb.format(old, name))
    ):
        raise BioprofError(
            "that is its name already" if name == old else f"nobody has given the name '{old}' to a clip"
        )
    return action


def undo(db: Database, action: int | None = None) -> str:
    if not (summary := labels.undo(db, action)):
        raise BioprofError("there is nothing to undo")
    return f"Undone: {summary}"


def _spelt(db: Database, text: str, but: str = "") -> str:
    """As a name that is in use is spelt, if it differs only in its capitals. People's own spelling comes first."""
    name = tidy_label(text)
    if not 0 < len(name) <= MAX_LABEL or re.search(r"[\x00-\x1f\x7f]", name):
        raise BioprofError(f"a name needs 1 to {MAX_LABEL} printable characters")
    in_use = (own for own in (*labels.counts(db), *known_names(db)) if own != but)
    return next((own for own in in_use if own.casefold() == name.casefold()), name)


def _species(db: Database, name: str) -> str | None:
    return (db.fact("serving") or {}).get("scientific_names", {}).get(name) or event_table.scientific_name(db, name)


def sound_clips(db: Database) -> list[sqlite3.Row]:
    """`labels.named_clips`, less those whose files are missing or damaged. Each of those is named in the log."""
    sound = []
    for row in (row for row in labels.named_clips(db) if row["clip"]):
        if problem := _problem(path := clip_path(db, row["clip"]), row):
            structlog.get_logger().warning(f"{path} is {problem}, and is skipped; its label stays", label=row["name"])
        else:
            sound.append(row)
    return sound


def _problem(path: Path, row: sqlite3.Row) -> str | None:
    try:
        data = path.read_bytes()
        soundfile.info(BytesIO(data))
    except OSError as error:
        return "missing" if isinstance(error, FileNotFoundError) else f"unreadable ({error.strerror})"
    except soundfile.SoundFileError:
        return "damaged"
    return None if len(data) == row["bytes"] and row["checksum"] in (None, zlib.crc32(data)) else "damaged"


def export_clips(db: Database, folder: Path) -> int:
    """Copy labelled clips into the trainer's layout, named so that it groups them by recording. Returns how many."""
    if folder.exists() and any(folder.iterdir()):
        raise BioprofError(f"{folder} isn't empty, and a clip relabelled since would be in it twice; give a new folder")
    rows, by_audio = [row for row in sound_clips(db) if row["name"]], defaultdict[object, dict[str, sqlite3.Row]](dict)
    for row in rows:
        by_audio[row["clip"], row["start_s"], row["end_s"]][row["name"]] = row
    for number, named in enumerate(by_audio.values()):
        (name, row), *others = named.items()
        home = folder / ("together" if others else UNKNOWN if name == UNKNOWN else f"known/{label_folder(name)}")
        home.mkdir(parents=True, exist_ok=True)
        path, data = home / f"{row['recording']}_{number}.wav", clip_path(db, row["clip"]).read_bytes()
        path.write_bytes(data if row["alone"] else _excerpt(data, row))
        if others:  # several names for the same audio need a table
            marks = (f"0\t{row['end_s'] - row['start_s']:.3f}\t{own}\n" for own in named)
            path.with_suffix(".txt").write_text("".join(marks), "utf-8")
        elif folder_label(home) != name:
            (home / LABEL_FILE).write_text(name, "utf-8")
    return len(rows)


def _excerpt(wav: bytes, row: sqlite3.Row) -> bytes:
    with soundfile.SoundFile(BytesIO(wav)) as clip:
        first, end = (round(row[edge] * clip.samplerate) for edge in ("start_s", "end_s"))
        soundfile.write(
            part := BytesIO(), clip.read(dtype="int32")[first:end], clip.samplerate, clip.subtype, format="WAV"
        )
    return part.getvalue()
