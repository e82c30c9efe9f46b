"""How long a large store of format 1 takes to open for the first time. Its schema is the release's own, from git."""

import argparse
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from running import output, seconds

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--events", type=int, default=1_000_000)
size = parser.parse_args().events

# Ten events a recording, a tenth of them unknown. The last 40% have embeddings, and one in 500 has a label.
ROWS = f"""
CREATE TEMP TABLE numbers AS
WITH RECURSIVE n(n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM n LIMIT {size}) SELECT n FROM n;
INSERT INTO spaces VALUES (1, 'encoder', zeroblob(8));
INSERT INTO groups SELECT n + 1, 1, NULL, 0, 0, NULL, NULL FROM numbers LIMIT 3000;
INSERT INTO recordings
SELECT n + 1, hex(randomblob(10)), 'cards', 'unit', 1.7e9 + 300 * n, 0, 'name', NULL, 8, 'mix', 'done', NULL, 10, 10,
       80, 80, 32000, CAST(n || '.wav' AS BLOB), n || '.wav', '1 2 3', n, hex(randomblob(10)), 9,
       hex(randomblob(10)), '', NULL, 1 FROM numbers LIMIT {size // 10};
INSERT INTO events
SELECT n + 1, hex(randomblob(10)), n / 10 + 1, n % 10, 0, n % 10 * 8, 8, 1.7e9 + 30 * n, 472222 + n / 120, n % 10 > 0,
       'class' || (n % 25), NULL, 1, 0, 'bundle', iif(n % 10, NULL, n / 10 % 3000 + 1), 0, 0, 1 FROM numbers;
INSERT INTO embeddings SELECT n + 1, 1, randomblob(32), randomblob(1028) FROM numbers WHERE n >= {0.6 * size};
INSERT INTO clips
SELECT seq, e.id, key, 'bucket', 0, 512044, 'owl'
FROM events e JOIN recordings r ON r.id = recording WHERE seq % 500 = 1;
PRAGMA user_version = 1;
"""

with tempfile.TemporaryDirectory() as state:
    store = Path(state) / "bioprof.sqlite"
    with closing(sqlite3.connect(store)) as db:
        schema = output("git", "-C", Path(__file__).parent, "show", "ac8f361:daemon/bioprof_daemon/store/schema.sql")
        db.executescript(f"{schema}\n{ROWS}")
    before = store.stat().st_size
    took = seconds(sys.executable, "-m", "bioprof_daemon.cli", "status", "--state-dir", state)
    with closing(sqlite3.connect(store)) as db:
        events, labelled = db.execute("SELECT count(*), count(reviewed) FROM events").fetchone()
    print(
        f"{events} events, {labelled} labelled: {took:.0f} s; {before / 1e6:.0f} to {store.stat().st_size / 1e6:.0f} MB"
    )
