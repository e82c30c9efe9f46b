"""Naming species with no training, on what recorders really hear."""

import json
import os
import random
import shutil
import threading
import time
import zipfile
from collections import Counter
from dataclasses import replace
from datetime import date
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect

import soundscapes
from bioprof_model import Scorer, UsageError
from bioprof_model.audio.decode import open_audio
from bioprof_model.audio.windows import cut
from bioprof_model.decision import Stretch, context_after, decide
from bioprof_model.encoders import open_encoder
from bioprof_model.heard import HeardWindows
from bioprof_model.scorer import hear
from bioprof_model.species.expected import Place, parse_place, week_of
from bioprof_model.species.lists import read_species
from bioprof_model.species.names import read_names
from clips import find, load
from support import RATE, exported, free_port, query, reanalyse, run, stored, wait_for, write

WOODS, JURA = "42.48,-76.45", "46.5,6.0"
BLACKBIRD, ROBIN = "Turdus merula_Eurasian Blackbird", "Erithacus rubecula_European Robin"


@pytest.fixture(scope="module")
def field(audio):
    return audio / "soundscapes"


@pytest.fixture(scope="module")
def makers_files(tmp_path_factory, birdnet):
    """A folder laid out as the makers' download is, with German names for two classes."""
    source, folder = Path(birdnet.partition(":")[2]).parent, tmp_path_factory.mktemp("makers")
    (folder / "audio-model.tflite").symlink_to(next(source.glob("*Model_FP32.tflite")))
    (folder / "meta-model.tflite").symlink_to(next(source.glob("*MData*.tflite")))
    english = next(source.glob("*_Labels.txt")).read_text()
    (folder / "labels").mkdir()
    (folder / "labels/en_us.txt").write_text(english)
    (folder / "labels/de.txt").write_text(english.replace("Eurasian Blackbird", "Amsel").replace("_Dog", "_Hund"))
    return folder


@pytest.fixture(scope="module")
def woods(tmp_path_factory, field, birdnet):
    state = tmp_path_factory.mktemp("woods")
    return state, soundscapes.analyse(field / "sapsucker-woods", state, "--at", WOODS, "--encoder", birdnet)


@pytest.fixture(scope="module")
def jura(tmp_path_factory, field, birdnet):
    state = tmp_path_factory.mktemp("jura")
    return state, soundscapes.analyse(field / "jura", state, "--at", JURA, "--encoder", birdnet)


@pytest.fixture
def blackbird(inbox, field):
    shutil.copy(field / "jura/S4A03895_20190522_060000.ogg", inbox)
    return inbox


def test_it_beats_plain_birdnet_on_continuous_audio(field, woods):
    f1, precision, _ = soundscapes.species_scores(field / "sapsucker-woods", woods[1])
    assert f1 >= 65
    assert precision >= 70
    ((pages, size),) = query(woods[0], "SELECT page_count, page_size FROM pragma_page_count, pragma_page_size")
    ((heard, hours),) = query(woods[0], "SELECT count(*), count(*) / 450.0 FROM heard")
    assert heard == 224
    assert (pages - 56) * size / hours < 3e6  # an empty store has 56 pages


def test_it_beats_plain_birdnet_on_clips_with_several_birds(tmp_path, field, birdnet):
    folder = field / "mediterranean/b"
    events = soundscapes.analyse(folder, tmp_path, "--at", "43.5,4.5", "--encoder", birdnet)
    assert soundscapes.species_scores(folder, events, by_clip=True)[0] >= 42
    assert max(Counter(event["file"] for event in events if event["event"] == "detection").values()) >= 3
    assert len({event["id"] for event in events}) == len(events)
    assert all(0.25 <= event["score"] <= 1 and event["duration_s"] > 0 for event in events if "label" in event)


def test_the_starter_reports_faint_birds_as_unknown(tmp_path, field, whisper):
    folder = field / "sapsucker-woods"
    birds, others = soundscapes.unknown_shares(folder, soundscapes.analyse(folder, tmp_path))
    assert birds >= 70
    assert others <= 25


def test_a_confident_species_out_of_range_is_an_unknown_with_its_suggestion(jura):
    sure = {(e["start"][11:16], e["suggestion"]) for e in jura[1] if (e["suggestion_score"] or 0) > 0.9}
    assert sure >= {("00:15", "Boreal Owl"), ("04:15", "Boreal Owl"), ("22:15", "Eurasian Woodcock")}
    sizes = soundscapes.group_sizes(jura[0])
    assert 3 * sizes[0] <= sum(sizes)
    assert {e["scientific_name"] for e in jura[1] if e.get("label") == "engine"} == {None}


def test_a_list_or_another_place_is_replayed_without_audio(tmp_path, field, jura):
    state = shutil.copytree(jura[0], tmp_path / "state")
    before = stored(state)
    (tmp_path / "owls.txt").write_text("Boreal Owl\nStrix aluco\n")
    assert reanalyse(state, "--species", tmp_path / "owls.txt")["from_the_store"] == 96
    assert {row["label"] for row in exported(state) if row["scientific_name"]} == {"Boreal Owl", "Tawny Owl"}
    assert len(exported(state, "--label", "Aegolius funereus")) >= 2
    assert "Tawny Owl" in reanalyse(state, "--at", "-27.2,151.3")["changed"]
    assert "Common Chiffchaff" in {row["suggestion"] for row in exported(state)}
    reanalyse(state)
    assert [row[:-1] for row in stored(state)] == [row[:-1] for row in before]


def test_context_is_the_same_however_the_windows_are_batched(field, birdnet):
    scorer = Scorer.load(encoder=birdnet, at=WOODS)
    with open_audio(path := field / "sapsucker-woods/SSW51.mp3") as audio:
        heard = HeardWindows.join(list(hear(scorer.runtime, cut(audio.blocks(), audio.rate))))
    expected = scorer.model.expected(parse_place(WOODS), None)
    whole, rng = decide([Stretch(heard, None, expected)], scorer.model), random.Random(0)
    for _ in range(5):
        verdicts, before = [], None
        while len(verdicts) < len(heard):
            stretch = Stretch(heard[len(verdicts) : len(verdicts) + rng.randint(1, 20)], before, expected)
            verdicts, before = verdicts + decide([stretch], scorer.model), context_after(stretch)
        assert verdicts == whole
    assert list(scorer.score_file(path)) == whole
    assert decide([Stretch(heard[n : n + 1], None, expected) for n in range(len(heard))], scorer.model) != whole


def test_kills_change_no_stored_result(start, state, field, birdnet, woods):
    flags, progress = ("--once", "--watch", field / "sapsucker-woods", "--at", WOODS, "--encoder", birdnet), set()
    for _ in range(3):
        daemon = start(*flags)
        wait_for(lambda: daemon.events or daemon.process.poll() is not None, 120)  # noqa: B023 (used at once)
        time.sleep(0.3)
        daemon.process.kill()
        daemon.process.wait()
        progress |= {count for (count,) in query(state, "SELECT next_window FROM recordings WHERE outcome = 'reading'")}
    assert start(*flags).process.wait(120) == 0
    assert progress - {0}, "a kill must fall in the middle of a file"
    assert stored(state) == stored(woods[0])


def test_the_week_narrows_the_species_unless_the_time_is_a_guess(inbox, state, audio, birdnet):
    bird = load(find(audio / "two-sites/S2/knownS2/WEVI")[0])
    for gain, name in enumerate(("a_20240515_060000.wav", "a_20240115_060000.wav", "undated.wav"), 2):
        os.utime(write(inbox / name, bird / gain), (1_705_300_000, 1_705_300_000))  # in January
    events = soundscapes.analyse(inbox, state, "--at", "39.0,-77.0", "--encoder", birdnet)
    vireos = {
        Path(e["file"]).name: e["event"] for e in events if "White-eyed Vireo" in (e.get("label"), e["suggestion"])
    }
    assert vireos == {
        "a_20240515_060000.wav": "detection",
        "a_20240115_060000.wav": "unknown",
        "undated.wav": "detection",
    }
    assert [week_of(date(2024, *day)) for day in ((1, 1), (1, 8), (2, 29), (12, 31))] == [1, 2, 8, 48]


def test_silence_hum_and_noise_are_no_species(birdnet):
    scorer, time_s = Scorer.load(encoder=birdnet, at=JURA), np.arange(20 * RATE) / RATE
    for sound in (
        0 * time_s,
        0.1 * np.sin(100 * np.pi * time_s),
        np.random.default_rng(0).normal(0, 0.01, len(time_s)),
    ):
        assert {verdict.kind for verdict in scorer.score_array(sound, RATE)} == {"background"}


def test_a_trained_birdnet_bundle_and_species_work_together(audio, bird_bundle):
    scorer = Scorer.load(bird_bundle, at="39.0,-77.0")
    (vireo,) = scorer.score_file(find(audio / "two-sites/S2/knownS2/WEVI")[0])
    assert {(own.label, own.scientific_name) for own in vireo.detections} >= {
        ("WEVI", None),
        ("White-eyed Vireo", "Vireo griseus"),
    }
    labels = tuple("vireo griseus" if label == "WEVI" else label for label in scorer.bundle.labels)
    renamed = Scorer(replace(scorer.model, bundle=replace(scorer.bundle, labels=labels)), scorer.runtime, (39, -77))
    (vireo,) = renamed.score_file(find(audio / "two-sites/S2/knownS2/WEVI")[0])
    assert [own.label for own in vireo.detections if "vireo" in own.label.lower()] == ["White-eyed Vireo"]


def test_a_bundle_of_another_encoder_is_one_line_with_the_choices(inbox, bundle):
    flags = "--once", "--watch", inbox, "--bundle", bundle, "--at", "-27.2,151.3"
    (line,) = run("bioprof-daemon", *flags, status=2).stderr.splitlines()
    assert "--bundle none" in line
    assert "--encoder birdnet" in line


def test_it_is_fetched_once_with_its_terms_and_speaks_the_users_language(tmp_path, blackbird, state, makers_files):
    with zipfile.ZipFile(tmp_path / "BirdNET.zip", "w") as archive:
        for path in makers_files.rglob("*.*"):
            archive.write(path, path.relative_to(makers_files))
    with zipfile.ZipFile(tmp_path / "forged.zip", "w") as archive:
        archive.writestr("audio-model.tflite", "something else")
    (tmp_path / "cache").mkdir()
    (tmp_path / "cache/runtimes").symlink_to(prepared := Path(os.environ["BIOPROF_CACHE_DIR"]) / "runtimes")
    prepared.mkdir(parents=True, exist_ok=True)

    def daemon(url, status):
        own = {"BIOPROF_BIRDNET_URL": url, "BIOPROF_CACHE_DIR": str(tmp_path / "cache"), "LANGUAGE": "de_CH:en"}
        flags = "--once", "--watch", blackbird, "--state-dir", state, "--at", JURA
        return run("bioprof-daemon", *flags, env=os.environ | own | {"BIRDNET_APP_DATA": str(tmp_path)}, status=status)

    nowhere = f"http://127.0.0.1:{free_port()}/BirdNET.zip"
    (line,) = daemon(nowhere, 1).stderr.splitlines()
    assert "--encoder birdnet:FOLDER" in line
    assert "leave out --at" in line
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        assert "checksum" in daemon(f"http://127.0.0.1:{server.server_port}/forged.zip", 1).stderr
        result = daemon(f"http://127.0.0.1:{server.server_port}/BirdNET.zip", 0)
        server.shutdown()
    assert "CC BY-NC-SA" in result.stderr
    named = {(event.get("label"), event["scientific_name"]) for event in map(json.loads, result.stdout.splitlines())}
    assert ("Amsel", "Turdus merula") in named
    assert "fetching" not in daemon(nowhere, 0).stderr


def test_noise_classes_are_the_same_in_every_language(makers_files):
    names = read_names(open_encoder(f"birdnet:{makers_files}"), "de")
    assert {label for label, species in zip(names.labels, names.scientific, strict=True) if not species} >= {
        "dog",
        "human vocal",
    }
    with pytest.raises(UsageError, match="de, en_us"):
        read_names(open_encoder(f"birdnet:{makers_files}"), "fr")


@pytest.mark.parametrize(
    "text",
    [
        f"{BLACKBIRD}\n{ROBIN}",
        "\ufeffturdus  MERULA\r\n\r\n# resident\r\nErithacus_rubecula\r\n",
        "Amsel\neuropean robin\nEurasian Blackbird\n",
        'Common name;Scientific name;Count\nBlackbird;"Turdus merula";3\nRobin;Erithacus rubecula;1\n',
        "1. Eurasian Blackbird (Turdus merula)\n2. European Robin - Erithacus rubecula\n",
        "Turdus merula Linnaeus, 1758\nErithacus rubecula melophilus\n",
        "Eurasian Blackbird, European Robin",
    ],
)
def test_a_species_list_is_read_in_any_usual_spelling(tmp_path, makers_files, text):
    (tmp_path / "list.txt").write_text(text, newline="")
    english = (makers_files / "labels/en_us.txt").read_text().splitlines()
    found = read_species(tmp_path / "list.txt", open_encoder(f"birdnet:{makers_files}"), "de")
    assert {english[number] for number in found} == {BLACKBIRD, ROBIN}


@pytest.mark.parametrize(("text", "said"), [("Amsel\nTurdus merla\n", "line 2.*turdus merula"), ("", "no species")])
def test_a_wrong_species_list_is_refused_with_its_line(tmp_path, makers_files, text, said):
    (tmp_path / "list.txt").write_text(text)
    with pytest.raises(UsageError, match=said):
        read_species(tmp_path / "list.txt", open_encoder(f"birdnet:{makers_files}"), "de")


def test_a_place_is_read_as_people_write_it():
    for text in (
        "-27.2,151.3",
        " -27.2, 151.3",
        "27.2 S, 151.3 E",
        "27.2°S 151.3°E",
        "\u221227.2;151.3",
        [-27.2, 151.3],
    ):
        assert parse_place(text) == Place(-27.2, 151.3)
    for text in ("151.3,-27.2", "27,2,151,3", "27.2", "151.3E,27.2S", "-27.2S,151.3E", "nan,nan"):
        with pytest.raises(ValueError, match="latitude and then longitude"):
            parse_place(text)


def test_each_source_can_have_its_own_place(tmp_path, state, field, birdnet):
    for gain, name in enumerate(("home", "abroad"), 1):
        write(tmp_path / name / "a.wav", load(field / "jura/S4A03895_20190522_221500.ogg") / gain)
    tables = f'at = "{WOODS}"\nwatch = [{{path = "{tmp_path}/home", at = [60, 15]}}, "{tmp_path}/abroad"]'
    (tmp_path / "settings.toml").write_text(tables)
    run("bioprof-daemon", "--once", "--config", tmp_path / "settings.toml", "--state-dir", state, "--encoder", birdnet)
    woodcocks = "SELECT source, kind FROM event_rows WHERE shown AND nearest = 'Eurasian Woodcock' ORDER BY 1"
    assert query(state, woodcocks) == [("abroad", "unknown"), ("home", "detection")]
    assert reanalyse(state)["up_to_date"] == 2


def test_species_and_unknowns_reach_the_metrics_and_the_page(blackbird, field, start, page, birdnet):
    shutil.copy(field / "jura/S4A03895_20190522_041500.ogg", blackbird)
    daemon = start("--watch", blackbird, "--at", JURA, "--encoder", birdnet).ready()
    daemon.wait_for_windows(4)
    assert daemon.metric("bioprof_detections_total", label="Eurasian Blackbird") >= 1
    assert daemon.metric("bioprof_unknowns_total") == sum(event["event"] == "unknown" for event in daemon.events)
    page.goto(f"{daemon.url}#groups")
    expect(page.get_by_text("The model suggests Boreal Owl, 0.99")).to_be_visible()
    page.get_by_role("link", name="Detections").click()
    expect(page.get_by_text("Turdus merula").first).to_be_visible()
