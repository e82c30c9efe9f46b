"""Labels as people type them, and as folders' names."""

import re
import unicodedata
from pathlib import Path
from urllib.parse import unquote

from bioprof_model.support.files import as_file_name, printable, shortened

BACKGROUND, UNKNOWN = "background", "unknown"
NOT_SPECIES = frozenset(
    (
        *(BACKGROUND, UNKNOWN, "dog", "engine", "rain", "speech", "wind", "fireworks", "gun"),
        *("human non-vocal", "human vocal", "human whistle", "power tools", "siren"),
    )
)
"""The everyday sounds of the starter and of BirdNET. Any other class counts as a species."""
LABEL_FILE = ".label"
"""In a class's folder: its label, where that is too long for the folder's name."""


def tidy_label(text: str) -> str:
    label = " ".join(unicodedata.normalize("NFC", printable(text)).split())
    return label.lower() if label.lower() in (BACKGROUND, UNKNOWN) else label


def label_folder(label: str) -> str:
    """A folder name that is safe on any system. `folder_label` reads it back, unless it had to be shortened."""
    return as_file_name(shortened(re.sub(r'[%/\\:*?"<>|]|^[.@_]|\.$', lambda match: f"%{ord(match[0]):02X}", label)))


def folder_label(folder: Path) -> str:
    own = folder / LABEL_FILE
    return tidy_label(own.read_text("utf-8-sig") if own.is_file() else unquote(printable(folder.name)))


def folder_labels(folder: Path) -> list[tuple[str, bool]]:
    """As BirdNET-Analyzer reads a name: `a,b` is both, and `-a` is not a. Each label, and whether it is present."""
    if (folder / LABEL_FILE).is_file():
        return [(folder_label(folder), True)]
    parts = [part.strip() for part in printable(folder.name).split(",") if part.strip("- ")] or [folder.name]
    return [(tidy_label(unquote(part.removeprefix("-") or part)), not part.startswith("-")) for part in parts]
