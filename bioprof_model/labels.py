"""Labels as people type them, and as folders' names."""

import re
import unicodedata

from bioprof_model.files import printable

BACKGROUND, UNKNOWN = "background", "unknown"


def tidy_label(text: str) -> str:
    label = " ".join(unicodedata.normalize("NFC", printable(text)).split())
    return label.lower() if label.lower() in (BACKGROUND, UNKNOWN) else label


def label_folder(label: str) -> str:
    """A folder name that is safe on any system, and that `read_site` reads back as `label`."""
    return re.sub(r'[%/\\:*?"<>|]|^[.@_]|\.$', lambda match: f"%{ord(match[0]):02X}", label)
