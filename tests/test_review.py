"""Groups, clips, speech and the page's guards."""

import json
import subprocess
from collections import Counter
from datetime import UTC, datetime, timedelta
from io import BytesIO

import numpy as np
import pytest
import soundfile

from bioprof_daemon.analysis.clips import Clips
from bioprof_daemon.analysis.groups import Backgrounds, Groups
from bioprof_daemon.analysis.speech import SpeechDetector
from bioprof_daemon.config.settings import Settings
from bioprof_daemon.process.health import Health
from bioprof_daemon.records import Decided, Event, Recording
from bioprof_daemon.review import labels
from bioprof_daemon.review.server import create_app
from bioprof_daemon.store import opening
from bioprof_daemon.store.database import Database
from bioprof_daemon.store.janitor import Janitor
from bioprof_daemon.store.spaces import EmbeddingSpace
from bioprof_model import Detection, Scorer, Unknown, Verdict
from bioprof_model.audio import synthetic
from bioprof_model.audio.windows import Window
from bioprof_model.heard import Layout
from clips import find, load, load_all
from support import BIN, NAME, RATE, calls, clips_in, echoes, get, need, once, query, run, write


@pytest.fixture
def db(inbox, state, bundle):
    write(inbox / NAME, np.concatenate([echoes(300, 6), calls(0), echoes(301, 3)]))
    once(inbox, state, bundle)
    return Database(state)


def client(db, **settings):
    return create_app(Settings(state_dir=db.state_dir, **settings), db, Health(), None).test_client()


def test_groups_of_real_birds_are_pure_in_any_order(audio, bird_bundle, state):
    scorer, paths = Scorer.load(bird_bundle), find(audio / "two-sites/S2/unknownS2")
    state.mkdir()
    opening.prepare(db := Database(state))
    space = EmbeddingSpace.of(db, scorer.model, Layout(3, 3, 1024, 64))
    verdicts = [next(scorer.score_file(path)) for path in paths]
    unknowns = [(path.parent.name, v) for path, v in zip(paths, verdicts, strict=True) if v.kind == "unknown"]
    recording, results = Recording("key", "source", "unit"), []
    for order in [range(len(unknowns)), *(np.random.default_rng(n).permutation(len(unknowns)) for n in range(30))]:
        groups, backgrounds, added = Groups(db, space), Backgrounds(db, space), []
        for species, verdict in (unknowns[n] for n in order):
            (event,), (own, whole) = (
                Event.all_of(recording, 0, verdict),
                [verdict.unknowns[0].embedding, verdict.embedding],
            )
            added.append((groups.add(backgrounds.standing_out(event, space.directions(own[None])[0]))[0], species))
            backgrounds.add(recording, space.directions(whole[None])[0])
        counts = Counter((groups.current(group), species) for group, species in added)
        largest = {group: count for (group, _), count in reversed(counts.most_common())}
        results.append((sum(largest.values()) / len(unknowns), len(largest)))
    print("purity and groups, least and most:", np.min(results, 0), np.max(results, 0))
    assert all(purity >= 0.95 and count <= 3 * 8 for purity, count in results)


def test_speech_is_never_saved_even_among_birds(audio, inbox, state, bundle):
    voices = load_all(audio / "everyday/known/speech")
    birds = [load(path) for path in find(audio / "two-sites/S2") if path.name.startswith("XC")]
    mixed = [synthetic.mix(voices[n % len(voices)], bird, 0) for n, bird in enumerate(birds)]
    has_speech = SpeechDetector()
    assert all(map(has_speech, voices + mixed))
    withheld = sum(map(has_speech, birds))
    print(f"{withheld} of {len(birds)} bird clips are withheld")
    assert withheld <= 7
    write(inbox / NAME, np.concatenate(voices[:5] + mixed[:5]) / 2)
    assert len({event["offset_s"] // 8 for event in once(inbox, state, bundle)}) == 10
    assert not list((state / "clips").iterdir())


def test_a_synthetic_voice_is_withheld_and_a_call_is_not(tmp_path, inbox, state, bundle):
    words = "We should change the batteries before the rain comes, and then walk back to the car along the river."
    subprocess.run([need("espeak-ng"), "-s", "140", "-w", tmp_path / "voice.wav", words], check=True)
    write(inbox / NAME, np.concatenate([load(tmp_path / "voice.wav") / 2 + calls(301), calls(300)]))
    once(inbox, state, bundle)
    assert set(query(state, "SELECT window, speech, clip IS NOT NULL FROM events")) == {(0, 1, 0), (1, 0, 1)}


def test_caps_remove_embeddings_and_clips_but_never_labelled_ones(db):
    labels.label_clips(db, [1, 2], "owl")
    Janitor(db, Settings(clips_mb=2.1, embeddings_mb=0.002)).tidy()
    assert len(list(db.clips_dir.iterdir())) == db.value("SELECT count(*) FROM clips") == 6
    assert 0 < db.value("SELECT count(*) FROM heard") < 6
    Janitor(db, Settings(min_free_mb=1e9)).tidy()
    assert query(db.state_dir, "SELECT seq FROM events JOIN clips ON clips.name = clip ORDER BY 1") == [(1,), (2,)]
    assert (len(list(db.clips_dir.iterdir())), db.value("SELECT count(*) FROM events")) == (2, 10)


def test_a_backlog_saves_only_some_clips_and_a_label_saves_its_own(inbox, state, bundle):
    """Each day's first calls are assured of a clip, but 130 days come within seconds."""
    days = [datetime(2024, 1, 1, tzinfo=UTC) + timedelta(day) for day in range(130)]
    paths = [
        write(inbox / f"unit_{day:%Y%m%d}_050000.wav", calls(0, 1)[: 11 * RATE] / (1 + n / 200))
        for n, day in enumerate(days)
    ]
    once(inbox, state, bundle)
    (event, window), *_ = query(state, "SELECT seq, window FROM events WHERE clip IS NULL ORDER BY window DESC")
    assert window == 1
    assert query(state, "SELECT count(*) FROM clips")[0][0] >= 100
    page = client(Database(state))
    heard = page.get(f"/events/{event}.wav").data
    assert page.post("/api/label", json={"events": [event], "label": "owl"}).json["cards"][0]["clip"]
    for path in paths:
        path.unlink()
    before, after = (soundfile.read(BytesIO(own))[0] for own in (heard, page.get(f"/events/{event}.wav").data))
    np.testing.assert_allclose(after, before, atol=1e-3)
    assert query(state, "SELECT offset_s FROM clips JOIN labels ON clip = clips.name") == [(3,)]


def test_more_like_this_finds_the_same_sound_first(db):
    found = [card["seq"] for card in client(db).get("/api/like/8").json]
    assert (found[0], set(found[1:3]), len(found)) == (8, {9, 10}, 10)


def test_labelled_clips_export_in_the_trainers_layout(tmp_path, db):
    labels.label_clips(db, range(1, 7), "../Owl: hoot")
    labels.label_clips(db, [6], "")
    labels.label_clips(db, [8], "Unknown")
    run("bioprof", "export", "--state-dir", db.state_dir, "--format", "clips", "--out", tmp_path / "out")
    assert Counter((clip.label, clip.known) for clip in clips_in(tmp_path / "out")) == {
        ("../Owl: hoot", True): 5,
        ("unknown", False): 1,
    }


def test_teaching_needs_reviewed_clips_and_uses_only_those(db):
    teach = ("bioprof", "teach", "--state-dir", db.state_dir)
    assert "nothing is labelled" in run(*teach, status=1).stderr
    labels.label_clips(db, range(1, 4), "owl")
    assert "needs 5" in run(*teach, status=1).stderr
    labels.label_clips(db, range(4, 6), "OWL")
    assert [line.split()[:2] for line in run(*teach).stdout.splitlines()[1:3]] == [["owl", "5"], ["species0", "0"]]
    assert "Rolled back" in run(*teach, "--roll-back").stdout


@pytest.mark.parametrize(
    "request_options",
    [
        {"headers": {"Host": "rebound.example:9750"}},
        {"headers": {"Origin": "http://localhost:1234"}},
        {"headers": {"Sec-Fetch-Site": "same-site"}},
        {"headers": {"X-Forwarded-For": "192.0.2.1"}},
        {"environ_overrides": {"REMOTE_ADDR": "192.0.2.1"}},
    ],
)
def test_strangers_can_neither_read_nor_post(db, request_options):
    page = client(db)
    assert page.get("/api/groups", **request_options).status_code == 403
    assert page.post("/api/label", json={"events": [1], "label": "x"}, **request_options).status_code == 403
    assert page.post("/api/label", data=json.dumps({"events": [1], "label": "x"})).status_code == 415
    assert page.get("/api/summary").json["labelled"] == {}


def test_a_token_opens_the_page_to_other_machines(db):
    page, afar = (
        client(db, host="0.0.0.0", review_token="a long secret"),
        {"environ_overrides": {"REMOTE_ADDR": "192.0.2.1"}},
    )
    paths = ("/api/groups", "/?token=wrong", "/?token=a+long+secret", "/api/groups")
    assert [page.get(path, **afar).status_code for path in paths] == [401, 401, 303, 200]


def test_only_saved_clips_are_served_and_bad_requests_are_refused(db):
    page, name = client(db), db.value("SELECT name FROM clips")
    write(db.clips_dir / "stray.wav", calls(0))
    paths = (
        f"/clips/{name}.wav",
        f"/clips/{name}.png",
        "/clips/stray.wav",
        "/clips/..%2Fbioprof.sqlite",
        "/api/like/99",
    )
    assert [page.get(path).status_code for path in paths] == [200, 200, 404, 404, 400]
    for body in ([], {"events": "1", "label": "x"}, {"events": [1], "label": " "}, {"events": [1], "label": "x" * 81}):
        assert page.post("/api/label", json=body).status_code == 400


def test_the_page_is_served_without_the_daemon(db, spawn):
    server = spawn(
        str(BIN / "bioprof"), "review", "--state-dir", db.state_dir, "--port", 0, stdout=subprocess.PIPE, text=True
    )
    status, text = get(f"{server.stdout.readline().split()[-1]}api/overview")
    assert (status, json.loads(text)["sources"][0]["state"]) == (200, "stopped")
    server.terminate()
    assert server.wait(10) == 0


def test_a_backlog_of_speech_does_not_take_endless_checks(state):
    state.mkdir()
    opening.prepare(db := Database(state))
    clips, checked = Clips(db, Settings(state_dir=state, min_free_mb=0)), []
    clips._has_speech = lambda audio: not checked.append(len(audio))
    window, recording = Window(np.zeros(100, np.float32), RATE), Recording("key", "source", "unit")
    unknown = Unknown("dog", 0, 1, 0, 8, np.zeros(1))
    verdict = Verdict("unknown", "dog", 0, 1, None, 0, 8, 0, -30, np.zeros(1), [], [unknown])
    decided = Decided(recording, window, verdict, False, [Event(recording, 0, 0, 0, unknown, group=1, likeness=0.5)])
    for _ in range(200):
        assert not clips.save([decided] * 6)
    assert 30 < len(checked) < 100
    assert not list(db.clips_dir.iterdir())


def test_live_audio_keeps_clips_across_scores(state):
    state.mkdir()
    opening.prepare(db := Database(state))
    clips, window = Clips(db, Settings(state_dir=state, min_free_mb=0, save_speech=True)), Window(calls(0), RATE)
    kept = {}
    for outcome in ("done", "live"):
        recording, kept[outcome] = Recording(outcome, "source", "unit", outcome=outcome), []
        for knownness in np.linspace(5, -1, 30):
            found = Detection(outcome, None, 0, knownness, -1, 0, 8, np.zeros(1))
            verdict = Verdict("known", outcome, knownness, -1, None, 0, 8, 0, -30, np.zeros(1), [found])
            kept[outcome] += [knownness] * len(
                clips.save([Decided(recording, window, verdict, False, Event.all_of(recording, 0, verdict))])
            )
    assert min(kept["done"]) > 4
    assert {int(10 / (1 + np.exp(-knownness))) for knownness in kept["live"]} == set(range(2, 10))
