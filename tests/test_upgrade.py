"""What the last release stored opens whole. The release's own code, from git, makes the bundles and the store."""

import csv
import json
import os
import shutil
import sqlite3
import subprocess
import sys
import tarfile
from contextlib import closing
from io import BytesIO
from types import SimpleNamespace

import numpy as np
import pytest

from bioprof_daemon.config.settings import Settings
from bioprof_daemon.process.health import Health
from bioprof_daemon.review import labels
from bioprof_daemon.review.server import create_app
from bioprof_daemon.store.database import Database
from bioprof_model import Bundle
from support import NAME, RATE, ROOT, calls, echoes, exported, once, query, reanalyse, run, write

RELEASE = "ac8f361"
LABEL = """
import sys, pathlib
from bioprof_daemon.review import labels
from bioprof_daemon.store.database import Database
db = Database(pathlib.Path(sys.argv[1]))
for first, last, name in eval(sys.argv[2]):
    chosen = db.execute("SELECT seq FROM events WHERE shown AND offset_s BETWEEN ? AND ?", first, last).fetchall()
    labels.label_clips(db, [seq for (seq,) in chosen], name)
"""


@pytest.fixture(scope="module")
def release(tmp_path_factory, corpus, tiny_encoder):
    """A station that was labelled, reanalysed with another bundle and back, labelled again and taught."""
    home = tmp_path_factory.mktemp("release")
    archive = subprocess.run(["git", "-C", ROOT, "archive", RELEASE], capture_output=True)
    if archive.returncode:
        pytest.skip("this copy has no git history")
    with tarfile.open(fileobj=BytesIO(archive.stdout)) as files:
        files.extractall(home / "code", filter="data")
    env = os.environ | {"PYTHONPATH": f"{home}/code:{home}/code/daemon", "BIOPROF_CACHE_DIR": str(home / "cache")}
    env["BIOPROF_PRECISION"] = "float32"  # otherwise the quickest is used, which may differ from run to run
    state, first, second = home / "state", home / "first", home / "second"

    def old(program, *arguments):
        return run(program, *arguments, "--state-dir", state, env=env).stdout

    def label(*spans):
        subprocess.run([sys.executable, "-P", "-c", LABEL, state, repr(spans)], env=env, check=True)

    for out, method in ((first, "robust"), (second, "paper")):
        old("bioprof-train", "--data", corpus / "S1", "--encoder", tiny_encoder, "--method", method, "--out", out)
    two_in_turn = np.append(calls(2)[: 4 * RATE], calls(3)[4 * RATE :])
    write(home / "in" / NAME, np.concatenate([echoes(300, 7), calls(0, 1, 301), two_in_turn]))
    events = list(
        map(json.loads, old("bioprof-daemon", "--once", "--watch", home / "in", "--bundle", first).splitlines())
    )
    label((0, 40, "owl"), (48, 48, ""))
    for bundle in (second, first):
        old("bioprof", "reanalyse", "--bundle", bundle)
    label((64, 64, "frog"))
    old("bioprof", "teach")
    with closing(sqlite3.connect(state / "bioprof.sqlite")) as store, store:  # the small encoder seldom gives one
        store.execute("UPDATE events SET also = 'species3' WHERE offset_s = 56")
    rows = list(csv.DictReader(old("bioprof", "export").splitlines()))
    return SimpleNamespace(home=home, first=first, second=second, events=events, rows=rows)


@pytest.fixture
def state(tmp_path, release):
    return shutil.copytree(release.home / "state", tmp_path / "state")


def test_a_format_1_store_keeps_its_events_labels_and_lessons(state, release):
    assert query(state, "PRAGMA user_version") == [(1,)]
    assert [row["reviewed"] for row in release.rows if row["reviewed"]] == ["frog"], "the reanalysis must detach labels"
    rows = {row["id"]: row for row in exported(state)}
    assert [rows[old["id"]]["model_label"] for old in release.rows] == [old["label"] for old in release.rows]
    same = ("nearest", "start", "end", "file", "knownness", "bundle", "group")
    assert [[rows[old["id"]][name] for name in same] for old in release.rows] == [
        [old[name] for name in same] for old in release.rows
    ]
    added = [row["nearest"] for key, row in rows.items() if key not in {old["id"] for old in release.rows}]
    assert added == [old["also"] for old in release.rows if old["also"]] != []
    reviewed = "SELECT offset_s, reviewed FROM events WHERE shown AND reviewed IS NOT NULL ORDER BY 1"
    assert query(state, reviewed) == [*((8 * n, "owl") for n in range(6)), (48, ""), (64, "frog")]
    assert len(exported(state, "--bundle", Bundle.load(release.first).id)) == len(rows)
    assert exported(state, "--bundle", Bundle.load(release.second).id)
    assert query(state, "PRAGMA integrity_check") == [("ok",)]
    assert query(state, "PRAGMA foreign_key_check") == []

    db = Database(state)
    page = create_app(Settings(state_dir=state), db, Health(), None).test_client()
    group = page.get("/api/groups").json[-1]
    assert page.get(f"/api/like/{group['clips'][0]['seq']}").json[1]["similarity"] > 0
    assert labels.undo(db) == "Undone: Labelled 1 clip “frog”"
    assert query(state, reviewed)[-1] == (48, "")

    assert once(release.home / "in", state, release.first) == []
    assert reanalyse(state)["from_audio"] == 1
    assert len(exported(state, "--label", "owl")) == 7, "the lesson is served"
    assert "owl" in run("bioprof", "teach", "--state-dir", state).stdout


def test_a_format_1_bundle_decides_as_it_did(tmp_path, release):
    assert json.loads((release.first / "bundle.json").read_text())["format"] == 1
    events = once(release.home / "in", tmp_path / "new", release.first, "--precision", "float32")
    same = ("id", "event", "offset_s", "duration_s", "label", "nearest", "threshold", "bundle")
    assert [list(map(event.get, same)) for event in events] == [list(map(old.get, same)) for old in release.events]
    assert [event["knownness"] for event in events] == pytest.approx(
        [old["knownness"] for old in release.events], abs=0.1
    )


def test_a_store_is_not_upgraded_under_a_running_daemon(state):
    with Database(state).analysing():
        assert "restart it" in run("bioprof", "status", "--state-dir", state, status=1).stderr
    assert query(state, "PRAGMA user_version") == [(1,)]
