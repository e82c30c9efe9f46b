"""What is heard is kept, and bioprof reanalyse decides again from that."""

import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bioprof_daemon.config.settings import Settings
from bioprof_daemon.review import labels
from bioprof_daemon.store.database import Database
from bioprof_daemon.store.janitor import Janitor
from bioprof_model import Bundle
from bioprof_model.audio.windows import Window
from bioprof_model.encoders import open_encoder
from bioprof_model.heard import HeardWindows
from bioprof_model.runtimes.base import Encoded
from support import NAME, RATE, ROOT, calls, exported, mounted, once, query, reanalyse, run, stored, write

DECIDED = "id, start, duration_s, kind, nearest, knownness, threshold, bundle"


@given(st.integers(0, 999), st.integers(1, 9), st.sampled_from([1e-4, 1, 1e4]))
def test_a_stored_embedding_is_within_a_thousandth_of_its_largest_value(tiny_encoder, seed, dimensions, scale):
    views = np.random.default_rng(seed).normal(0, scale, (3, 2, dimensions)).astype(np.float32)
    embeddings = np.concatenate([views.mean(1, keepdims=True), views], axis=1)
    encoded = Encoded(embeddings, np.zeros((3, 2, 2, 0)), np.zeros((3, 8)), np.zeros((3, 16)))
    heard = HeardWindows.of(open_encoder(tiny_encoder), [Window(np.zeros(RATE), RATE)] * 3, encoded)
    again = HeardWindows.from_bytes(heard.layout, heard.to_bytes())
    np.testing.assert_allclose(again.embeddings, embeddings, atol=1e-3 * np.abs(views).max())


def test_a_replay_needs_no_audio_and_gives_what_an_analysis_would(tmp_path, inbox, state, bundle, other_bundle):
    write(inbox / NAME, np.append(calls(0, 1, 300, 2), np.zeros(9 * RATE)))
    write(inbox / "unit_20240601_000000.flac", np.stack([calls(2, 301), calls(3, 0)], 1)[: 11 * RATE])
    exact = "--channel", "each", "--precision", "float32"  # each bundle would otherwise round in its own way
    first = once(inbox, state, bundle, *exact)
    before = stored(state, DECIDED)
    once(inbox, tmp_path / "other", other_bundle, *exact)
    shutil.rmtree(inbox)
    old, new = Bundle.load(bundle).id, Bundle.load(other_bundle).id

    said = reanalyse(state, "--bundle", other_bundle)
    assert (said["from_the_store"], said["from_audio"], said["missing_or_changed"]) == (2, 0, 0)
    assert stored(state, DECIDED) == stored(tmp_path / "other", DECIDED)
    assert [row["id"] for row in exported(state, "--bundle", old)] == [row[0] for row in before]
    assert reanalyse(state, "--bundle", other_bundle)["up_to_date"] == 2

    assert reanalyse(state)["bundle"] == old, "with no --bundle, the one that the station serves"
    assert stored(state, DECIDED) == before
    assert (
        len(exported(state, "--bundle", old))
        == len(first)
        == query(state, "SELECT count(*) FROM events WHERE shown")[0][0]
    )
    assert {row["bundle"] for row in exported(state, "--bundle", new)} == {new}

    said, named = reanalyse(state, "--min-score", 0.9999999), sum(event["event"] == "detection" for event in first)
    assert said["detections"] == f"{named} -> 0"
    assert f"species2 {sum(event.get('label') == 'species2' for event in first)} -> 0" in said["changed"]


def test_another_hop_reads_the_audio_and_counts_what_is_missing(tmp_path, inbox, state, bundle):
    write(inbox / NAME, calls(0, 0))
    gone, changed = (
        write(inbox / f"{name}_20240601_000000.wav", calls(n)) for n, name in enumerate(("gone", "new"), 1)
    )
    once(inbox, state, bundle)
    gone.unlink()
    write(changed, calls(3))
    said = reanalyse(state, "--hop", 4)
    assert (said["from_the_store"], said["from_audio"], said["missing_or_changed"]) == (0, 1, 2)
    assert sorted((row["label"], row["offset_s"]) for row in exported(state)) == [
        *[("species0", offset_s) for offset_s in ("0.0", "4.0", "8.0")],
        *[("species1", "0.0"), ("species2", "0.0")],
    ]
    assert reanalyse(state)["up_to_date"] == 3, "a recording keeps its hop"
    assert query(state, "SELECT count(*), sum(analysed_s) FROM recordings") == [(3, 32)]


def test_labels_stay_with_their_audio(inbox, state, bundle, other_bundle):
    write(inbox / NAME, calls(0, 300, 301))
    once(inbox, state, bundle)
    for seq, name in ((1, "species0"), (2, "owl"), (3, "")):
        labels.label_clips(Database(state), [seq], name)
    for flags in (("--bundle", other_bundle), (), ("--min-score", 0.9999999), ("--hop", 4), ("--hop", 8)):
        reanalyse(state, *flags)
        reviewed = "SELECT offset_s, reviewed FROM events WHERE shown AND clip > '' AND reviewed IS NOT NULL ORDER BY 1"
        assert query(state, reviewed) == [(0, "species0"), (8, "owl"), (16, "")], flags
    assert query(state, "SELECT count(*) FROM events WHERE shown AND reviewed IS NULL") == [(0,)]


def test_live_audio_is_replayed_too(start, state, bundle, other_bundle):
    microphone = """
import time
from bioprof_daemon.sources import live
from inputs import made_up_clip
def capture(source, stopping):
    began = time.monotonic()
    yield from (live.Block(began + 8 * n, 32000, made_up_clip(n, 5000)[:, None]) for n in range(3))
    stopping.wait()
live.capture = capture"""
    daemon = start(
        "--mic", "--bundle", bundle, prelude=f"import sys; sys.path.append({str(ROOT / 'benchmarks')!r})" + microphone
    )
    daemon.ready().wait_for_windows(3)
    daemon.stop()
    said = reanalyse(state, "--bundle", other_bundle, "--hop", 4)
    assert (said["from_the_store"], said["missing_or_changed"]) == (1, 0)
    assert [row["bundle"] for row in exported(state)] == [Bundle.load(other_bundle).id] * 3


def test_windows_that_are_no_longer_kept_are_heard_again(inbox, state, bundle, other_bundle):
    write(inbox / "a_20240501_050000.wav", calls(0, 1))
    write(inbox / "b_20240501_050000.wav", calls(2, 3))
    once(inbox, state, bundle)
    ((size,),) = query(state, "SELECT max(length(record)) FROM heard")
    Janitor(Database(state), Settings(embeddings_mb=3.5 * size / 1e6)).tidy()
    assert query(state, "SELECT count(*) FROM heard") == [(3,)]
    said = reanalyse(state, "--bundle", other_bundle)
    assert (said["from_the_store"], said["from_audio"]) == (1, 1)


def test_by_default_what_was_heard_stops_growing_at_half_of_the_free_disk(tmp_path, inbox, bundle):
    (state := tmp_path / "small").mkdir()
    with mounted("-t", "tmpfs", "-o", "size=200m", "tmpfs", state):
        once(write(inbox / NAME, calls(0)).parent, state, bundle)
        db = Database(state)
        janitor = Janitor(db, Settings(min_free_mb=0))
        for window in range(1, 300):  # a megabyte each
            db.execute("INSERT INTO heard VALUES (NULL, 1, ?, 0, 1, zeroblob(1000000), 0)", window)
            janitor.tidy()
        first, last = db.execute("SELECT min(window), max(window) FROM heard").fetchone()
        assert (last, 60 < last - first < 105) == (299, True)
        assert shutil.disk_usage(state).free > 30e6
        db.close()


@pytest.mark.parametrize(("flag", "said"), [("--source=nowhere", "no source 'nowhere'"), ("--at=1,1", "choose one")])
def test_a_wrong_request_is_one_line(inbox, state, bundle, flag, said):
    once(write(inbox / NAME, calls(0)).parent, state, bundle)
    (line,) = run("bioprof", "reanalyse", "--state-dir", state, flag, status=2).stderr.splitlines()
    assert said in line
