"""From cards to results: sites, exploring, validation, tables and the report."""

import json
import shutil
import subprocess
from contextlib import closing
from datetime import UTC, datetime

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bioprof_daemon.config.settings import Settings
from bioprof_daemon.config.sites import current_sites
from bioprof_daemon.process.health import Health
from bioprof_daemon.review.server import create_app
from bioprof_daemon.sources.timestamps import place_of
from bioprof_daemon.store.database import Database
from bioprof_daemon.survey import charts, validation
from bioprof_daemon.survey.survey import Rows, _spread
from bioprof_model import UsageError
from bioprof_model.species.expected import Place
from bioprof_model.support.arrays import logit, sigmoid
from clips import find
from support import RATE, calls, exported, label, need, once, query, run, stored, wait_for, write

SITES = "site,folder,latitude,longitude,timezone,clock_error_s,start,end\n"
SITES += "Marsh,card0,42.48,-76.45,UTC-5,90,,\nWood,card1,42.5,-76.4,,,2024-05-02,2024-05-04\n"
# Terms of Simple Darwin Core, from the standard's own list (github.com/tdwg/dwc, dist/simple_dwc_horizontal.csv).
DARWIN_CORE = """basisOfRecord occurrenceID occurrenceStatus eventID eventDate samplingProtocol eventRemarks locationID
    locality decimalLatitude decimalLongitude geodeticDatum identifiedBy dateIdentified identificationRemarks
    identificationVerificationStatus scientificName kingdom vernacularName individualCount recordedBy"""


@pytest.fixture(scope="module")
def season(tmp_path_factory, bundle):
    """Six cards of four days. Species 0 is at three, on even days. Card 2 lacks a day; card 3 is deaf on one."""
    root = tmp_path_factory.mktemp("season")
    for card, day in ((card, day) for card in range(6) for day in range(1, 5) if (card, day) != (2, 3)):
        sound = calls(0 if card < 3 and day % 2 == 0 else 1, 2, take=1000 * card + 10 * day) * ((card, day) != (3, 1))
        write(root / f"in/card{card}/2024050{day}_233000.flac", sound)
    run("bioprof-daemon", "--once", "--watch", root / "in", "--state-dir", root / "state", "--bundle", bundle)
    return root


@pytest.fixture
def copy(season, state):
    return shutil.copytree(season / "state", state)


def page_of(state):
    return create_app(Settings(state_dir=state), Database(state), Health(), None).test_client()


def test_editing_sites_corrects_stored_results_and_can_be_taken_back(copy):
    before = exported(copy)
    (copy / "sites.csv").write_text(SITES)
    rows = {(row["recorder"], row["file"][-20:-12]): row for row in reversed(exported(copy))}
    assert (rows["card0", "20240501"]["site"], rows["card0", "20240501"]["start"][:25]) == (
        "Marsh",
        "2024-05-01T23:28:30-05:00",
    )
    assert [rows["card1", f"2024050{day}"]["site"] for day in (1, 2, 4)] == ["", "Wood", "Wood"]
    assert rows["card2", "20240501"]["site"] == "card2"
    assert {row["recorder"] for row in exported(copy, "--site", "Wood")} == {"card1"}
    (copy / "sites.csv").write_text(SITES.replace("UTC-5,90", "UTC,"))
    assert [(row["id"], row["start"]) for row in exported(copy)] == [(row["id"], row["start"]) for row in before]


def test_a_running_daemon_follows_sites_and_counts_a_corrected_recording_once(inbox, start, bundle):
    first = write(inbox / "card0/20240501_060000.wav", calls(0))
    daemon = start("--watch", inbox, "--bundle", bundle).ready()
    daemon.wait_for_windows(1)
    (inbox / "sites.csv").write_text(SITES)
    wait_for(lambda: stored(daemon.state, "site") == [("Marsh",)])
    (inbox / "backup").mkdir()
    shutil.copy(first, inbox / "backup")
    write(inbox / "card0/20240501_070000.wav", calls(1))
    daemon.wait_for_windows(2)
    wait_for(lambda: query(daemon.state, "SELECT * FROM copies"))
    assert [(event["site"], event["start"]) for event in daemon.events[1:]] == [("Marsh", "2024-05-01T06:58:30-05:00")]
    (inbox / "sites.csv").write_text("site,latitude\nMarsh,north\n")
    wait_for(lambda: daemon.logged("sites.csv is refused"))
    assert stored(daemon.state, "site") == [("Marsh",)] * 2


def test_a_sites_coordinates_choose_its_species_without_audio(inbox, state, audio, birdnet):
    (inbox / "card0").mkdir()
    shutil.copyfile(find(audio / "two-sites/S2/knownS2/WEVI")[0], inbox / "card0/20240601_060000.ogg")
    once(inbox, state, "none", "--at", "46.5,6.0", "--encoder", birdnet)
    assert not exported(state, "--format", "darwin-core")
    shutil.rmtree(inbox / "card0")
    (inbox / "sites.csv").write_text("site,folder,latitude,longitude\nPotomac,card0,39,-77\n")
    occurrence = next(
        row for row in exported(state, "--format", "darwin-core") if row["scientificName"] == "Vireo griseus"
    )
    assert set(occurrence) <= set(DARWIN_CORE.split())
    wanted = {"basisOfRecord": "MachineObservation", "locationID": "Potomac", "decimalLongitude": "-77.0"}
    assert wanted.items() <= occurrence.items()
    table = run("bioprof", "export", "--state-dir", state, "--format", "birdnet").stdout.splitlines()
    assert table[0].endswith("High Freq (Hz)\tCommon Name\tSpecies Code\tConfidence\tBegin Path\tFile Offset (s)")
    assert any("\tWhite-eyed Vireo\twhevir\t0." in line for line in table)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + SITES.replace("\n", "\r\n") + ",,,\r\n",
        SITES.replace(",", ";").replace(".", ","),
        "Survey 2024\n\n"
        + SITES.replace("site,folder,latitude", "Site Name, Folder ,Lat").replace("card0", '"Card0\\"'),
    ],
)
def test_sites_read_the_same_however_they_were_saved(tmp_path, text):
    def read(name, text):
        (tmp_path / name).write_text(text, newline="")
        return [vars(own) | {"line": 0} for own in current_sites(Settings(sites=tmp_path / name)).deployments]

    assert read("saved.csv", text) == read("clean.csv", SITES)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (SITES.replace("2024-05-02", "02/05/2024"), "line 3: '02/05/2024' is no start"),
        (SITES.replace("UTC-5", "EDT"), "is no timezone"),
        (SITES.replace("42.48", "142.48"), "is no place"),
        (SITES + "Pond,card1,,,,,2024-05-04,\n", "lines 3 and 4 match the same recordings"),
    ],
)
def test_a_doubtful_site_is_refused_with_the_cause(tmp_path, text, cause):
    (tmp_path / "sites.csv").write_text(text)
    with pytest.raises(UsageError, match=cause):
        current_sites(Settings(state_dir=tmp_path))


def test_a_recorders_own_coordinates_are_read():
    assert place_of({b"guan": b"GUANO|Version: 1.0\nLoc Position: 46.5 -6.25"}, "a.wav") == "46.5,-6.25"
    assert place_of({b"wamd": b"\x14\0\x16\0\0\0WGS84,42.48,N,76.45,W,"}, "a.wav") == "42.48,-76.45"
    assert place_of({}, "20240503T061520+1000_REC_-20.10000+140.10000.flac") == "-20.1,140.1"
    assert place_of({b"guan": b"Loc Position: 0.0 0.0"}, "a.wav") is None


def test_a_history_tells_absent_from_not_listening_and_follows_reviews(copy):
    label(
        copy,
        [
            seq
            for (seq,) in query(
                copy, "SELECT seq FROM event_rows WHERE file LIKE '%card1/20240504%' AND name = 'species0'"
            )
        ],
        "",
    )
    rows = exported(copy, "--format", "history", "--label", "species0")
    assert ["".join(row[f"y.{day}"] or "." for day in range(1, 5)) for row in rows] == [
        "0101",
        "0100",
        "01.1",
        ".000",
        "0000",
        "0000",
    ]
    assert [float(rows[3][f"effort.{day}"]) for day in (1, 2)] == [0, pytest.approx(16 / 3600, abs=1e-4)]
    weekly = exported(copy, "--format", "history", "--label", "species0", "--occasion-days", 3, "--site", "card1")
    assert [(row["y.1"], row["y.2"], row["date.2"]) for row in weekly] == [("1", "0", "2024-05-04")]


def test_unmarked_fits_an_occupancy_model_to_a_history(tmp_path, copy):
    run("bioprof", "export", "--state-dir", copy, "--format", "history", "--out", tmp_path / "histories")
    script = """library(unmarked); data <- csvToUMF("histories/species0.csv", type = "unmarkedFrameOccu")
                invisible(occu(~ scale(effort) ~ 1, data, se = FALSE))
                cat(dim(getY(data)), sum(is.na(getY(data))), plogis(coef(occu(~1 ~1, data))))"""
    result = subprocess.run([need("Rscript"), "-e", script], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    sites, occasions, missing, occupancy, detection = map(float, result.stdout.split())
    assert (sites, occasions, missing) == (6, 4, 2)
    assert (occupancy, detection) == pytest.approx((0.54, 0.51), abs=0.05)


def test_filters_agree_with_the_exports_and_flagged_times_do_not_steer(tmp_path, inbox, copy, bundle):
    write(inbox / "20990101_000000.wav", calls(3))
    once(inbox, copy, bundle)
    page = page_of(copy)
    found = page.get("/api/detections?site=card1&from=2024-05-02&to=2024-05-03&min=0.9").json
    rows = exported(copy, "--site", "card1", "--from", "2024-05-02", "--to", "2024-05-04", "--min-score", 0.9)
    assert (
        sorted(card["id"] for card in found["cards"])
        == sorted(row["id"] for row in rows if row["event"] == "detection")
        != []
    )
    species = {own["name"]: own for own in page.get("/api/species").json}
    assert [species["species0"][name] for name in ("detections", "first", "last")] == [
        6,
        "2024-05-02 23:30",
        "2024-05-04 23:30",
    ]
    assert species["species3"]["last"] is None
    overview = page.get("/api/overview?days=1").json
    assert sum(sum(own["hours"]) for own in overview["activity"] if own["label"] == "species2") == 6
    assert "2099" not in json.dumps(overview["sources"])


def test_any_detection_is_cut_from_its_own_recording_and_no_other(inbox, state, bundle, monkeypatch):
    monkeypatch.setenv("BIOPROF_CLIPS_MB", "0")
    path = write(inbox / "20240501_060000.flac", calls(0, 1))
    once(inbox, state, bundle)
    heard = np.frombuffer(page_of(state).get("/events/2.wav").data[44:], "<i2")
    assert np.corrcoef(heard, calls(0, 1)[8 * RATE :])[0, 1] > 0.999
    write(path, calls(2, 3))
    assert "no longer where it was analysed" in page_of(state).get("/events/2.wav").text


def test_speech_is_never_cut_on_demand_and_its_group_can_still_be_named_and_taught(
    inbox, state, bundle, audio, monkeypatch
):
    monkeypatch.setenv("BIOPROF_CLIPS_MB", "0")
    for number, path in enumerate(find(audio / "everyday/known/speech")[:12:2]):
        shutil.copyfile(path, inbox / f"2024050{1 + number}_060000.ogg")
    once(inbox, state, bundle)
    page, numbers = page_of(state), [seq for (seq,) in stored(state, "seq")]
    assert {page.get(f"/events/{seq}.wav").text[:29] for seq in numbers} == {"Withheld: it may hold speech."}
    assert page.post("/api/label", json={"events": numbers, "label": "walkers"}).status_code == 200
    run("bioprof", "teach", "--state-dir", state)
    assert stored(state, "decided").count(("walkers",)) >= 5


def test_a_sample_is_reproducible_and_its_threshold_is_applied(copy):
    page, asked = page_of(copy), "/api/validation?species=species2"
    first = page.get(asked).json
    assert first["queue"] == page_of(copy).get(asked).json["queue"]
    assert len({card["site"] for card in first["queue"]}) >= 4
    scores = sorted(float(row["knownness"]) for row in exported(copy, "--label", "species2"))
    while queue := page.get(asked).json["queue"]:
        answer = "species2" if queue[0]["knownness"] >= scores[6] else ""
        page.post("/api/label?species=species2", json={"events": [queue[0]["seq"]], "label": answer, "sample": True})
    found = page.get(asked).json
    assert (found["right"], found["wrong"], found["precision"]) == (
        len(scores) - 6,
        6,
        pytest.approx(1 - 6 / len(scores)),
    )
    assert page.get(f"{asked}&site=card1").json["right"] == 0
    page.post("/api/threshold", json={"name": "species2", "score": float(sigmoid((scores[5] + scores[6]) / 2))})
    assert [row["review"] for row in exported(copy, "--label", "species2")] == ["confirmed"] * (len(scores) - 6)
    assert page.get(asked).json["wrong"] == 6


def test_intervals_and_thresholds_keep_their_promise_over_uneven_sites():
    rng, holds, right = np.random.default_rng(0), [], []
    sites, knownness = rng.choice(4, 3000, p=[0.8, 0.15, 0.04, 0.01]), (rng.exponential(1.3, 3000) - 1.1).astype("f")
    is_right = rng.random(3000) < sigmoid(1.2 * knownness + np.array([0.5, -1, 0.5, -2])[sites])
    for _ in range(150):
        flags = np.ones(3000, bool), np.zeros(3000, bool)
        rows = Rows(np.arange(3000), 0 * sites, knownness, 0 * sites, *flags, rng.integers(2**32, size=3000), sites)
        heard = np.isin(rows.seq, validation.draw(rows, 80))
        found = validation.estimate(rows, validation.Answers(is_right[heard], knownness[heard], sites[heard]))
        holds.append(found.interval[0] <= is_right.mean() <= found.interval[1] < found.interval[0] + 0.35)
        right.append(is_right[~heard & (knownness >= logit(found.threshold(0.9) or 0.99))].mean())
    assert set(sites[heard]) == {0, 1, 2, 3}
    assert np.mean(holds) >= 0.9
    assert np.quantile(right, 0.05) >= 0.85


@given(st.lists(st.tuples(st.integers(0, 500), st.integers(1, 300)), min_size=1))
def test_effort_is_spread_over_its_hours_exactly(spans):
    starts, seconds = np.array(spans, float).T
    by_second = sum((start <= np.arange(800)) & (np.arange(800) < start + length) for start, length in spans)
    assert _spread(starts, seconds, 100, 8).tolist() == by_second.reshape(8, 100).sum(1).tolist()


def test_sunrise_is_on_the_sites_own_clock():
    day = int(datetime(2024, 6, 21, tzinfo=UTC).timestamp() // 86400)
    assert charts._sun((Place(51.5, -0.13), {day: 3600}), day) == pytest.approx([4.72, 21.36], abs=0.05)
    assert np.isnan(charts._sun((Place(78, 15), {day: 7200}), day)).all()


def test_the_report_stands_alone(tmp_path, copy, page):
    (copy / "sites.csv").write_text(SITES.replace("Marsh", "<img src=x onerror=alert(1)>"))
    run("bioprof", "report", "--state-dir", copy, "--out", tmp_path / "report.html")
    requests = []
    page.on("request", requests.append)
    page.goto((tmp_path / "report.html").as_uri())
    assert len(requests) == 1
    assert "<img src=x" in page.inner_text("body")
    assert "Nothing on 2024-05-03" in page.inner_text("body")
    assert page.locator("#species tr").count() == 1 + len(exported(copy, "--format", "species"))
    with closing(Database(copy)) as db:
        assert all(
            part in page.inner_text("#methods") for part in ("6 sites", db.fact("serving")["bundle"], "needed a score")
        )


def test_problems_are_named_with_their_cure(copy):
    settings = Settings(state_dir=copy, min_free_mb=1e9)
    (problem,) = create_app(settings, Database(copy), Health(), None).test_client().get("/api/summary").json["problems"]
    assert "no room for clips" in problem
    (copy / "damaged-1").mkdir()
    with closing(Database(copy)) as db:
        db.set_fact("damaged", str(copy / "damaged-1"))
    assert "damaged-1" in page_of(copy).get("/api/summary").json["problems"][0]


def test_sites_as_a_spreadsheet_saves_them(tmp_path):
    rows = 'site,folder,lat,lon,start\n"North\npond",card1,4.248E+01,-76.45,1 May 2027\nRidge,card2,,,{}\n'
    (file := tmp_path / "sites.csv").write_text(rows.format("01.05.2027"))
    north, ridge = current_sites(Settings(sites=file)).deployments
    assert (north.site, north.folder, north.place, north.start) == ("North pond", "card1", (42.48, -76.45), ridge.start)
    file.write_text(rows.format("1/5/2027"))
    with pytest.raises(UsageError, match="line 4: '1/5/2027' is no start"):
        current_sites(Settings(sites=file))
