"""Writing tables that are safe to open in a spreadsheet, and counts in words."""

import csv
from collections.abc import Iterable, Sequence
from typing import Any, TextIO


def as_text(value: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    risky = isinstance(value, str) and (
        value.lstrip().startswith(("=", "+", "-", "@")) or value.startswith(("\t", "\r"))
    )
    return f"'{value}" if risky else value


def write_csv(file: TextIO, header: Sequence[str], rows: Iterable[Iterable[Any]]) -> None:
    """`file` must be opened with newline=""."""
    writer = csv.writer(file)
    writer.writerow(map(as_text, header))
    writer.writerows(map(as_text, row) for row in rows)


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"
