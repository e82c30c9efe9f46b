"""Events on standard output: readable on a terminal, else one JSON object a line."""

import json
import sqlite3
from collections.abc import Sequence
from typing import TextIO

from bioprof_daemon.store.events import public
from bioprof_daemon.terminal import readable


def print_events(file: TextIO, replays: bool, rows: Sequence[sqlite3.Row]) -> None:
    render = readable if file.isatty() else json.dumps
    news = (row for row in rows if row["kind"] != "missed" and (replays or not row["replayed"]))
    file.write("".join(render(public(row)) + "\n" for row in news))
    file.flush()
