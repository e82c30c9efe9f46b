"""Reading a list of species, as people write them."""

import csv
import difflib
import re
import unicodedata
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from bioprof_model.encoders import Encoder
from bioprof_model.errors import UsageError
from bioprof_model.species.names import read_labels

_MAX_BYTES = 4 << 20
_CODES = Path(__file__).with_name("ebird_codes.txt")
_HEADING = re.compile(r"(?i)species|name|taxon|list|label|^sep=")


def read_species(path: Path, encoder: Encoder, language: str) -> frozenset[int]:
    """The classes that a file names, one a line: by scientific name, common name or both, alone or in a table."""
    lines, lookup = _lines(path), _lookup(tuple(encoder.label_files.items()), encoder.species, language)
    found, strangers = set[int](), list[tuple[int, str]]()
    for number, line in lines:
        if matches := _matches(line, lookup):
            found |= matches
        elif found or not _HEADING.search(line):
            strangers.append((number, line))
    if strangers:
        (number, line), others = strangers[0], ", ".join(str(number) for number, _ in strangers[1:10])
        close = difflib.get_close_matches(_plain(line[:80]), lookup, 1, 0.8)
        cure = f"did you mean '{close[0]}'?" if close else "use its scientific name as the model has it, or remove it"
        more = f" (nor those of lines {others})" if others else ""
        raise UsageError(f"{path} line {number}: {encoder.title} has no species '{line[:80]}'{more}; {cure}")
    if not found:
        raise UsageError(f"{path} names no species; write one a line, such as Turdus merula")
    return frozenset(found)


def find_species(labels: Sequence[str], encoder: Encoder, language: str) -> list[int]:
    """Each label's class, if it is a scientific name, a common name, both as BirdNET joins them, or an eBird code.

    Otherwise -1. Unlike a line of a list, `Turdus merula alarm` is not a species: it asks for one of its calls.
    """
    lookup = _lookup(tuple(encoder.label_files.items()), encoder.species, language)

    def number(label: str) -> int:
        first, _, rest = label.partition("_")
        spellings = [label, first] if " " in first and (rest[:1].isupper() or _plain(rest) in lookup) else [label]
        return next((lookup[own] for name in spellings if (own := _plain(name)) in lookup), -1)

    return list(map(number, labels))


@cache
def ebird_codes() -> dict[str, str]:
    """By scientific name."""
    lines = (line.partition(" ") for line in _CODES.read_text("utf-8").splitlines() if not line.startswith("#"))
    return {name: code for code, _, name in lines}


def _lines(path: Path) -> list[tuple[int, str]]:
    try:
        if path.stat().st_size > _MAX_BYTES:
            raise UsageError(f"{path} is larger than {_MAX_BYTES >> 20} MB; is it the species list?")
        text = path.read_text("utf-8-sig")
    except OSError as error:
        raise UsageError(f"{path} can't be read ({error.strerror}); check --species") from error
    except UnicodeDecodeError as error:
        raise UsageError(f"{path} is not UTF-8 text; save it as UTF-8") from error
    lines = ((number, line.strip()) for number, line in enumerate(text.split("\n"), 1))
    return [(number, line) for number, line in lines if _plain(line) and not line.startswith("#")]


def _matches(line: str, lookup: dict[str, int]) -> set[int]:
    """The whole line, else its cells, else the parts of those, else a scientific name followed by its author."""
    cells = [cell for mark in ",;\t" for cell in next(csv.reader([line[:2000].replace("\0", "")], delimiter=mark))]
    parts = [part for cell in cells for part in re.split(r"[_()/|#:]| [-\u2013] ", cell)]
    leading = re.findall(r"^\W*([A-Z][a-z]+ [a-z]{3,})\b", line)
    for candidates in ([line], cells, parts, leading):
        if found := {lookup[name] for name in map(_plain, candidates) if name in lookup}:
            return found
    return set()


@cache
def _lookup(label_files: tuple[tuple[str, Path], ...], count: int, language: str) -> dict[str, int]:
    """Where two languages give one name to different species, English and then the user's own language win."""
    files, lookup = dict(label_files), dict[str, int]()
    for code in sorted(files, key=lambda code: (code == language, code.startswith("en"), code)):
        labels = read_labels(files[code], count)
        lookup |= {_plain(common): number for number, (_, common) in enumerate(labels) if common}
    scientific = {_plain(name): number for number, (name, _) in enumerate(labels)}
    codes = {code: scientific[own] for name, code in ebird_codes().items() if (own := _plain(name)) in scientific}
    return codes | lookup | scientific


def _plain(name: str) -> str:
    """Without case, accents, apostrophes, hyphens or a list's numbering."""
    letters = re.sub(r"['`\u2018\u2019\u0300-\u036f\u200b\ufeff]", "", unicodedata.normalize("NFKD", name.casefold()))
    return " ".join(re.sub(r"[\W\d_]+(?<!\w\d)", " ", letters).split()).replace("grey", "gray")
