"""What a person has said about clips, and taking it back."""

import re
from collections.abc import Iterable
from pathlib import Path

import soundfile

from bioprof_daemon.store import labels
from bioprof_daemon.store.clips import clip_path
from bioprof_daemon.store.database import Database
from bioprof_daemon.store.labels import DROPPED
from bioprof_model.errors import BioprofError
from bioprof_model.labels import UNKNOWN, label_folder, tidy_label

MAX_LABEL, MAX_CLIPS = 80, 1000


def known_names(db: Database) -> list[str]:
    """The served classes and those being taught."""
    return sorted({*(db.fact("serving") or {}).get("labels", []), *labels.counts(db)} - {UNKNOWN}, key=str.casefold)


def label_clips(db: Database, events: Iterable[int], text: str, who: str = "") -> str:
    """Label the clips of `events`, or drop them if `text` is `DROPPED`. Returns a summary."""
    numbers, name = list(events), tidy_label(text)
    if len(numbers) > MAX_CLIPS:
        raise BioprofError(f"label at most {MAX_CLIPS} clips at once")
    if text != DROPPED and not (0 < len(name) <= MAX_LABEL and not re.search(r"[\x00-\x1f\x7f]", name)):
        raise BioprofError(f"a name needs 1 to {MAX_LABEL} printable characters")
    name = next((known for known in known_names(db) if known.casefold() == name.casefold()), name)

    def summary(count: int) -> str:
        clips = f"{count} clip{'s' * (count != 1)}"
        return f"Labelled {clips} “{name}”" if name else f"Dropped {clips}"

    if not (said := labels.say(db, numbers, name, who, summary)):
        raise BioprofError("those clips are no longer saved; reload the page")
    return said


def undo(db: Database) -> str:
    if not (summary := labels.undo(db)):
        raise BioprofError("there is nothing to undo")
    return f"Undone: {summary}"


def export_clips(db: Database, folder: Path) -> int:
    """Copy labelled clips into the trainer's layout, named so that it groups them by recording. Returns how many."""
    if folder.exists() and any(folder.iterdir()):
        raise BioprofError(f"{folder} isn't empty, and a clip relabelled since would be in it twice; give a new folder")
    rows = labels.named_clips(db)
    for number, row in enumerate(rows):
        home = folder / (UNKNOWN if row["name"] == UNKNOWN else f"known/{label_folder(row['name'])}")
        home.mkdir(parents=True, exist_ok=True)
        with soundfile.SoundFile(clip_path(db, row["clip"])) as clip:
            samples, rate = clip.read(dtype="int32"), clip.samplerate
            part = samples if row["alone"] else samples[round(row["start_s"] * rate) : round(row["end_s"] * rate)]
            soundfile.write(home / f"{row['recording']}_{number}.wav", part, rate, clip.subtype)
    return len(rows)
