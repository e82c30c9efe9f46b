"""A lesson makes a station better, or isn't served."""

import json
import re
import shlex
import shutil

import numpy as np

from bioprof_model import Bundle, Scorer
from clips import find
from support import RATE, calls, dated, label, once, query, run, stored, wait_for, write


def events(state, condition):
    return [seq for (seq,) in query(state, f"SELECT seq FROM event_rows WHERE shown AND clip > '' AND {condition}")]


def taught(state):
    ((results,),) = query(state, "SELECT results FROM lessons WHERE active ORDER BY id DESC LIMIT 1")
    return state / "taught" / json.loads(results)["bundle"]


def test_remembered_outliers_can_be_taught_under_other_names(inbox, state, audio, bird_bundle):
    names = {"COLO": "Common Loon", "RTHA": "Red-tailed Hawk"}
    for path in find(*(audio / "two-sites/S1/unknownS1" / code for code in names)):
        shutil.copyfile(path, inbox / f"{path.parent.name}-{path.name}")
    once(inbox, state, bird_bundle)
    for code, name in names.items():
        label(state, events(state, f"file LIKE '%/{code}-%'"), name)
    assert "stored recordings were decided again" in run("bioprof", "teach", "--state-dir", state).stdout
    for code, name in names.items():
        said = query(
            state,
            "SELECT max(decided = ?) FROM event_rows WHERE shown AND file LIKE ? GROUP BY file",
            name,
            f"%/{code}-%",
        )
        assert np.mean(said) >= 0.9
    known = find(audio / "two-sites/S2/knownS2")[::2]
    before, after = (
        [
            path.parent.name in [own.label for own in verdict.detections]
            for path, verdict in Scorer.load(folder).score_files(known)
        ]
        for folder in (bird_bundle, taught(state))
    )
    is_cardinal = np.array([path.parent.name == "NOCA" for path in known])
    assert np.mean(after) >= np.mean(before) - 0.02
    assert np.sum(after & is_cardinal) >= np.sum(before & is_cardinal) - 1


def test_a_lesson_that_harms_a_class_is_served_only_if_the_user_insists(inbox, state, bundle):
    for number in range(14):
        write(inbox / dated(24 * number), calls(0, 0, take=100 * number))
    once(inbox, state, bundle)
    label(state, events(state, "1"), "species1")
    assert re.search(
        r"harms species[01] \(recall falls", run("bioprof", "teach", "--state-dir", state, status=1).stderr
    )
    assert not query(state, "SELECT * FROM lessons")
    assert "This lesson harms" in run("bioprof", "teach", "--state-dir", state, "--force").stdout
    assert taught(state).is_dir()


def test_a_running_daemon_replays_its_season_after_a_lesson_and_after_rolling_back(tmp_path, inbox, start, bundle):
    for number in range(6):
        write(inbox / dated(number), calls(300, take=100 * number))
    daemon = start("--watch", inbox, "--bundle", bundle).ready()
    daemon.wait_for_windows(6)
    label(daemon.state, events(daemon.state, "1")[:5], "owl, grey")
    run("bioprof", "teach", "--state-dir", daemon.state)
    wait_for(lambda: stored(daemon.state, "decided") == [("owl, grey",)] * 6)
    run("bioprof", "teach", "--state-dir", daemon.state, "--roll-back")
    wait_for(lambda: stored(daemon.state, "decided") == [("unknown",)] * 6)
    daemon.stop()
    assert len(daemon.events) == 6

    printed = run("bioprof", "export", "--state-dir", daemon.state, "--format", "clips", "--out", tmp_path / "my clips")
    run(*shlex.split(printed.stdout.split("`")[1]))
    assert Bundle.load(tmp_path / "my clips-bundle").labels == ("owl, grey",)
    assert Scorer.load(tmp_path / "my clips-bundle").score_array(calls(300), RATE)[0].label == "owl, grey"


def test_rejected_detections_are_unlearnt_on_top_of_a_places_species(inbox, state, audio, birdnet):
    species = "Vireo griseus"
    vireos, others = (find(audio / "two-sites/S2/knownS2" / code) for code in ("WEVI", "RBWO"))
    wrong = [path for path in vireos if path.name.split("_")[0] == vireos[0].name.split("_")[0]][:4]
    for number, path in enumerate([*wrong, *vireos[-24::3], *others[::12]]):
        shutil.copyfile(
            path,
            inbox / f"{'wrong' if path in wrong else 'right'}_2024{5 + number // 9:02}{1 + number % 9:02}_050000.ogg",
        )
    once(inbox, state, "none", "--at", "39,-77", "--encoder", birdnet)

    def found():
        rows = query(state, "SELECT file, scientific_name FROM event_rows WHERE shown AND kind = 'detection'")
        return {row for row in rows if "/wrong_" in row[0] and row[1] == species}, {
            row for row in rows if "/right_" in row[0]
        }

    rejected, kept = found()
    label(state, events(state, f"file LIKE '%/wrong%' AND scientific_name = '{species}'"), "")
    run("bioprof", "teach", "--state-dir", state)
    assert rejected
    assert not found()[0]
    assert len(found()[1] & kept) >= 0.8 * len(kept)
