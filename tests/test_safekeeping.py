"""A person's labels outlive reanalysis, damage and restores, and every result follows them."""

import csv
import os
import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest

from bioprof_daemon.analysis.groups import Groups
from bioprof_daemon.config.settings import Settings
from bioprof_daemon.process.health import Health
from bioprof_daemon.review import labels
from bioprof_daemon.review.server import create_app
from bioprof_daemon.store.database import Database
from bioprof_daemon.store.janitor import Janitor
from bioprof_daemon.store.spaces import EmbeddingSpace
from bioprof_model import Bundle, Scorer
from bioprof_model.support.files import sole_writer
from support import NAME, calls, clips_in, dated, echoes, exported, label, once, query, reanalyse, run, stored, write

OWLS = [(8.0 * n, "owl") for n in range(6)]


@pytest.fixture(scope="module")
def original(tmp_path_factory, bundle):
    """Six windows of a new sound, three of a known one, and three of another new one."""
    home = tmp_path_factory.mktemp("safekeeping")
    write(home / "in" / NAME, np.concatenate([echoes(300, 6), echoes(0, 3), echoes(306, 3)]))
    once(home / "in", home / "state", bundle)
    return home


@pytest.fixture
def state(tmp_path, original):
    state = shutil.copytree(original / "state", tmp_path / "state")
    label(state, range(1, 7), "owl", who="the warden")
    return state


def reviews(state, *flags):
    return [(float(row["offset_s"]), row["reviewed"]) for row in exported(state, *flags) if row["reviewed"]]


def labelled_clips(state):
    return [state / f"clips/{name}.wav" for (name,) in query(state, "SELECT clip FROM labels ORDER BY start_s")]


def restart(original, state, bundle):
    """What it logs."""
    return run("bioprof-daemon", "--once", "--watch", original / "in", "--state-dir", state, "--bundle", bundle).stderr


def test_labels_stay_with_their_audio_through_reanalyses(state, bundle, other_bundle):
    count = len(exported(state))
    for flags in (("--bundle", other_bundle), ("--bundle", bundle)):
        reanalyse(state, *flags)
        assert reviews(state) == OWLS
        page = create_app(Settings(state_dir=state), Database(state), Health(), None).test_client()
        assert page.get("/api/summary").json["labelled"] == {"owl": 6}
        (named,) = [group for group in page.get("/api/groups").json if group["names"]]
        assert (named["names"], named["waiting"]) == (["owl"], 0), "the group keeps its name, and offers no clip again"
    rows = exported(state, "--bundle", Bundle.load(bundle).id)
    assert (len(rows), rows[0]["reviewed_by"], bool(rows[0]["reviewed_at"])) == (count, "the warden", True)
    assert reanalyse(state, "--hop", 4)["from_audio"] == 1
    assert reviews(state) == OWLS
    assert len(exported(state)) > count


@pytest.mark.parametrize("fault", ["emptied", "deleted", "older copy", "header", "schema", "cut in half"])
def test_labels_and_their_audio_come_back_by_themselves(tmp_path, original, state, bundle, fault):
    clips, store = {path: path.read_bytes() for path in labelled_clips(state)}, state / "bioprof.sqlite"
    data = store.read_bytes()
    store.unlink()
    remains = {
        "emptied": b"",
        "older copy": (original / "state/bioprof.sqlite").read_bytes(),
        "header": b"damage" * 5000 + data[30_000:],
        "schema": data[:8192] + b"damage" * 5000 + data[38_192:],
        "cut in half": data[: len(data) // 2],
    }
    if fault in remains:
        store.write_bytes(remains[fault])
    log = restart(original, state, bundle)
    assert '"warning"' in log or '"error"' in log
    Janitor(Database(state), Settings(min_free_mb=1e9)).tidy()
    assert reviews(state) == OWLS
    assert len(exported(state)) == 12
    assert {path: path.read_bytes() for path in clips} == clips
    run("bioprof", "export", "--state-dir", state, "--format", "clips", "--out", tmp_path / "out")
    assert len(clips_in(tmp_path / "out")) == 6


def test_damage_to_one_table_leaves_the_rest_and_the_lesson(original, state, bundle):
    run("bioprof", "teach", "--state-dir", state)
    events, ((taught,),) = stored(state), query(state, "SELECT bundle FROM lessons")
    ((page, size),) = query(
        state, "SELECT rootpage, page_size FROM sqlite_schema, pragma_page_size WHERE name = 'heard'"
    )
    with (state / "bioprof.sqlite").open("r+b") as file:
        file.seek((page - 1) * size)
        file.write(bytes(4096))
    log = restart(original, state, bundle)
    assert "was damaged" in log
    assert f'"bundle": "{taught}"' in log
    assert (stored(state), reviews(state), query(state, "PRAGMA integrity_check")) == (events, OWLS, [("ok",)])
    (aside,) = state.glob("damaged-*")
    assert str(aside) in run("bioprof", "status", "--state-dir", state).stdout
    assert reanalyse(state, "--min-score", 0.6)["from_audio"] == 1


def test_a_lost_or_torn_journal_is_written_again(original, state, bundle):
    journal = state / "labels.jsonl"
    journal.write_bytes(journal.read_bytes()[:1500] + b"\0\xff")
    restart(original, state, bundle)
    (state / "bioprof.sqlite").write_bytes(b"")
    restart(original, state, bundle)
    assert reviews(state) == OWLS


def events_at(state, *offsets_s):
    """In the first recording. A lesson's replay numbers events anew."""
    first = "SELECT min(seq) FROM events WHERE recording = 1 AND shown AND window = ?"
    return [query(state, first, offset_s // 8)[0][0] for offset_s in offsets_s]


def test_a_backup_is_made_beside_the_daemon_and_restored(tmp_path, original, inbox, start, state, bundle):
    run("bioprof", "teach", "--state-dir", state)
    first = write(inbox / dated(0), calls(*[1] * 30))
    for number in range(1, 20):
        os.link(first, inbox / dated(number))
    daemon = start("--watch", inbox, "--bundle", bundle).ready()
    daemon.wait_for_windows(1)
    run("bioprof", "backup", backup := tmp_path / "backup", "--state-dir", state)
    daemon.stop()
    assert "isn't an empty" in run("bioprof", "backup", backup, "--state-dir", state, status=2).stderr
    elsewhere = shutil.copytree(backup, tmp_path / "new disk")
    assert query(elsewhere, "PRAGMA integrity_check") == [("ok",)]
    assert {event["bundle"] for event in once(inbox, elsewhere, bundle)} <= {
        query(state, "SELECT bundle FROM lessons")[0][0]
    }
    assert (reviews(elsewhere), len(exported(elsewhere, "--source", "inbox"))) == (OWLS, 600)
    label(state, events_at(state, 72), "frog")
    shutil.copytree(backup, state, dirs_exist_ok=True)
    restart(original, state, bundle)
    assert reviews(state) == [*OWLS, (72, "frog")], "a label from after the backup outlives the restore"


@pytest.mark.parametrize("harm", [lambda data: None, lambda data: data[:9000] + bytes(4096) + data[13_096:]])
def test_a_bad_clip_is_skipped_by_name(tmp_path, state, harm):
    data = (clip := labelled_clips(state)[2]).read_bytes()
    clip.unlink()
    if harm(data):
        clip.write_bytes(harm(data))
    assert clip.name in run("bioprof", "teach", "--state-dir", state).stderr
    assert clip.name in run("bioprof", "export", "--state-dir", state, "--format", "clips", "-o", tmp_path / "o").stderr
    assert (len(clips_in(tmp_path / "o")), reviews(state)) == (5, OWLS)


def test_the_bundle_before_a_damaged_lesson_is_served(original, state, bundle):
    run("bioprof", "teach", "--state-dir", state)
    label(state, events_at(state, 48, 56), "species0")
    run("bioprof", "teach", "--state-dir", state)
    (first,), (second,) = query(state, "SELECT bundle FROM lessons ORDER BY id")
    next(state.glob(f"*/{second}/arrays.safetensors")).write_bytes(b"broken")
    log = restart(original, state, bundle)
    assert "taught bundle is damaged" in log
    assert f'"bundle": "{first}"' in log
    run("bioprof", "teach", "--state-dir", state)
    assert f'"bundle": "{second}"' in restart(original, state, bundle)


def test_every_export_follows_the_review_and_shows_the_models_answer(state):
    for event, name in ((7, "species0"), (8, "wren"), (9, "background"), (10, "")):
        label(state, [event], name)
    told = [("species0", "confirmed", "species0"), ("wren", "corrected", "species0")]
    told += [("background", "corrected", "species0"), ("unknown", "dropped", "unknown")]
    span = "--from", "2024-05-01T05:00:48", "--to", "2024-05-01T05:01:20"
    for flags in ((), ("--bouts",)):
        assert [(row["label"], row["review"], row["model_label"]) for row in exported(state, *span, *flags)] == told
    assert [len(exported(state, "--label", name)) for name in ("species0", "wren", "owl")] == [1, 1, 6]
    export = "bioprof", "export", "--state-dir", state, *span, "--format"
    raven = csv.DictReader(run(*export, "raven").stdout.splitlines(), delimiter="\t")
    assert [(row["Annotation"], row["Review"], row["Model Label"]) for row in raven] == told
    assert [line.split("\t")[2] for line in run(*export, "audacity").stdout.splitlines()] == [row[0] for row in told]
    counts = {row["label"]: int(row["detections"]) for row in exported(state, "--format", "species")}
    assert (counts["owl"], counts["species0"], counts["wren"]) == (6, 1, 1)


def test_a_new_sound_can_be_taught_when_the_clips_are_full(inbox, start, tmp_path, bundle):
    for day in range(6):
        write(inbox / dated(24 * day), np.concatenate([echoes(species, 4) for species in range(4)]))
    once(inbox, state := tmp_path / "full", bundle)
    write(inbox / dated(200), echoes(300, 8))
    daemon = start("--watch", inbox, "--bundle", bundle, state=state, env={"BIOPROF_CLIPS_MB": "6"}).ready()
    daemon.wait_for_windows(8)
    daemon.stop()
    Janitor(Database(state), Settings(clips_mb=6)).tidy()
    assert query(state, "SELECT sum(bytes) FROM clips")[0][0] <= 6e6
    label(state, [seq for (seq,) in query(state, "SELECT seq FROM events WHERE kind = 'unknown'")], "owl")
    assert "owl" in run("bioprof", "teach", "--state-dir", state).stdout


def test_new_sounds_form_groups_when_there_are_hundreds(state, bundle):
    db, rng = Database(state), np.random.default_rng(0)
    groups = Groups(db, space := EmbeddingSpace.find(db, Scorer.load(bundle).model))
    sounds = rng.normal(size=(3000, space.layout.dimensions)).astype(np.float32)
    sounds[:, :2] = 0
    for sound in sounds / np.linalg.norm(sounds, axis=1, keepdims=True) * 0.7:  # too unlike to merge
        for _ in range(3):
            groups.add(sound)
    assert len(groups._ids) == 400
    two = np.eye(space.layout.dimensions, dtype=np.float32)[:2]
    added = [groups.add(two[turn % 2])[0] for turn in range(100)]
    assert len({groups.current(group) for group in added}) == 2


def test_a_checkpoint_never_meets_a_write(state):
    """SQLite up to 3.51.2 can lose a write that restarts the log while another connection is checkpointing."""
    db = Database(state)
    with ThreadPoolExecutor() as pool:
        with sole_writer(state):  # as another process does through its commit, and the checkpoint that follows
            writing = pool.submit(labels.undo, db)
            with pytest.raises(TimeoutError):
                writing.result(0.5)
            with closing(sqlite3.connect(db.path, timeout=0)) as other:
                other.execute("BEGIN IMMEDIATE")
        assert writing.result(10).startswith("Undone")
