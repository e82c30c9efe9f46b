"""Events on standard output: readable on a terminal, else one JSON object a line."""

import json
import sqlite3
import sys
from collections.abc import Sequence

from bioprof_daemon.store.events import public, readable


def print_events(rows: Sequence[sqlite3.Row]) -> None:
    render = readable if sys.stdout.isatty() else json.dumps
    sys.stdout.write("".join(render(public(row)) + "\n" for row in rows))
    sys.stdout.flush()
