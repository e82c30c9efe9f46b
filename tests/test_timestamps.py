import json
import struct
from datetime import datetime
from pathlib import PurePath

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bioprof_daemon.config.settings import zone
from bioprof_daemon.records import iso
from bioprof_daemon.sources.timestamps import recorder_of, start_of
from support import calls, once, query, run, write

MTIME = datetime.fromisoformat("2024-10-27T01:31:00Z").timestamp()


def start(name, chunks=None, mtime=MTIME, pattern=None):
    found = start_of(chunks or {}, name, zone("Europe/Berlin"), mtime, 60, pattern)
    return iso(found.start, found.utc_offset_s), found.time_source, found.time_flag


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("5B07C752.WAV", "2018-05-25T08:20:34+00:00"),
        ("242A2604603691DD_20250503_031300T.WAV", "2025-05-03T03:13:00+02:00"),
        ("S4A03895_0+1_20190122$030000_250.wav", "2019-01-22T03:00:00.250+01:00"),
        ("Name_20220719_000000_-0400.wav", "2022-07-19T00:00:00-04:00"),
        ("20190422T200000+1000_REC [19.2 152.8].flac", "2019-04-22T20:00:00+10:00"),
        ("2026-05-01-birdnet-06:00:15.wav", "2026-05-01T06:00:15+02:00"),
    ],
)
def test_times_in_names(name, expected):
    assert start(name) == (expected, "name", None)


@pytest.mark.parametrize(
    ("source", "chunks"),
    [
        ("guano", {b"guan": b"GUANO|Version: 1.0\nTimestamp: 2020-04-04 10:25:00-3:30\n"}),
        ("audiomoth", {b"ICMT": b"Recorded at 10:25:00 04/04/2020 (UTC-3:30) by AudioMoth\0"}),
        ("wamd", {b"wamd": struct.pack("<HIHHI", 0, 2, 1, 5, 25) + b"2020-04-04 10:25:00-03:30"}),
    ],
)
def test_metadata_goes_before_the_name(source, chunks):
    assert start("20190101_000000.wav", chunks) == ("2020-04-04T10:25:00-03:30", source, None)


def test_bext_is_local_time_and_mtime_is_the_end():
    assert start("ZOOM0001.WAV", {b"bext": bytes(320) + b"2020-04-0410:25:00"})[:2] == (
        "2020-04-04T10:25:00+02:00",
        "bext",
    )
    assert start("20249999_999999.wav") == ("2024-10-27T02:30:00+01:00", "mtime", None)


def test_clock_changes_and_impossible_clocks():
    assert start("20241027_023000.wav") == ("2024-10-27T02:30:00+01:00", "name", None)
    assert start("20241027_023000.wav", mtime=MTIME - 3600) == ("2024-10-27T02:30:00+02:00", "name", None)
    flags = [
        start(f"{stamp}.wav", mtime=0)[2]
        for stamp in ("20241027_023000", "20240331_023000", "19700101_000100", "21000101_000000")
    ]
    assert flags == ["ambiguous", "nonexistent", "impossible", "impossible"]


@given(
    st.text(),
    st.dictionaries(st.sampled_from([b"guan", b"wamd", b"bext", b"ICMT"]), st.binary()),
    st.floats(-1e12, 1e12),
)
def test_any_name_and_metadata_give_a_time(name, chunks, mtime):
    assert datetime.fromisoformat(start(name, chunks, mtime)[0]).tzinfo


def test_the_recorder_is_its_serial_else_its_folder():
    paths = ["x/S4A03895_0+1_20190522_000000.wav", "pond/20190522/rec_20190522_000000.wav", "20190522/a.wav"]
    assert [recorder_of({}, PurePath(path), "card")[0] for path in paths] == ["S4A03895", "pond", "card"]


def test_real_recorders_files(audio, state, bundle):
    once(audio / "recorders", state, bundle, "--timezone", "America/New_York")
    rows = query(state, "SELECT file, start, utc_offset_s, recorder FROM recordings")
    found = {PurePath(file).name: (iso(began, offset), recorder) for file, began, offset, recorder in rows}
    assert found["242A2604603691DD_20250503_031400.WAV"] == ("2025-05-03T03:14:00+00:00", "242A2604603691DD")
    assert found["renamed-2018.wav"][0] == "2018-05-04T09:32:00+00:00"
    assert found["renamed-2020.wav"][0] == "2020-04-04T10:25:00+00:00"
    assert found["S4A03895_20190522_030000.wav"] == ("2019-05-22T03:00:00-04:00", "S4A03895")


SPELLINGS = {
    "2023-08-14T19:05:41+02:00": (
        "rec 2023-08-14 07-05-41 PM.wav",
        "Memo 2023-08-14 at 7.05.41\u202fpm.m4a",
        "2023-08-14_19h05m41s.wav",
        "5122.230814190541.wav",
        "BUOY_230814_190541.wav",
        "14-08-2023_19-05-41.wav",
        "08.14.2023 19.05.41.wav",
        "14Aug2023_190541.wav",
        "2023 814_190541_ZOOM.wav",
        "marsh/2023-08-14/19-05-41.wav",
        "2023/08/14/unit_190541.wav",
        "20230814_190541_AM.wav",
        "0.912_1_20230814_190000_341.0s_344.0s.wav",
        "20230814_190541_-20.1234+140.1234.wav",
    ),
    "2023-08-14T19:05:00+02:00": (
        "2023-08-14 19_05.wav",
        "fen_20230814_1905.wav",
        "230814_1905.wav",
        "20230814/1905.wav",
    ),
    "2023-08-14T00:05:41+02:00": ("2023-08-14 12-05-41 AM.wav",),
    "2023-08-15T00:00:00+02:00": ("20230814_240000.wav",),
    "2023-08-14T19:05:41+09:30": ("a_20230814_190541(+0930).wav", "20230814T190541 [UTC+9:30].wav"),
    "2023-08-14T19:05:41-07:00": ("20230814_190541 (-7).wav", "20230814_190541_GMT-7.wav"),
    "2023-08-14T19:05:41+00:00": ("20230814_190541_UTC.wav", "20230814T190541Z.wav"),
    "2023-08-14T19:05:41.500+12:00": ("S20230814T190541.500000+1200_E20230814T200541.wav", "20230814T190541.5+12.wav"),
}


@pytest.mark.parametrize(("name", "time"), [(name, time) for time, names in SPELLINGS.items() for name in names])
def test_other_spellings(name, time):
    assert start(name, mtime=0)[:2] == (time, "name")
    assert start(name, mtime=0)[2] == ("ambiguous" if name.startswith(("BUOY", "230814")) and "0541" in name else None)


def test_a_doubtful_name_is_flagged_until_a_pattern_or_the_modification_time_settles_it():
    assert [start(name)[2] for name in ("03-05-2024_061520.wav", "owl_20240503_0003.wav")] == ["ambiguous"] * 2
    assert start("03-05-2024_061520.wav", pattern="%m-%d-%Y_%H%M%S") == ("2024-03-05T06:15:20+01:00", "name", None)
    assert start("271024_120000.wav") == ("2024-10-27T12:00:00+01:00", "name", None)
    assert start("00001C20.WAV")[1:] == ("name", "impossible")
    plain = "ZOOM0001.WAV", "00000001.WAV", "20240503/ZOOM0001.WAV", "XC123456_0.mp3", "991231_235959.wav"
    assert {start(name)[1] for name in plain} == {"mtime"}


def test_a_name_and_metadata_together():
    def guano(stamp):
        return {b"guan": b"Timestamp: " + stamp.encode()}

    assert start("20230814T190541+0930.wav", guano("2023-08-14T19:05:41"))[0] == "2023-08-14T19:05:41+09:30"
    assert start("20230814_190541.wav", guano("1970-01-01T00:05:00Z")) == ("2023-08-14T19:05:41+02:00", "name", None)
    parent = guano("2023-08-14T19:00:00Z")
    assert start("20230814_191000.wav", parent) == ("2023-08-14T19:10:00+00:00", "name", None), "an excerpt"
    assert start("20230814_210000.wav", parent) == ("2023-08-14T19:00:00+00:00", "guano", None), "in local time"
    assert start("20230814_230000.wav", parent)[2] == "ambiguous", "it could be either"
    saved = {"comment": "Recorded at 19:00:00 14/08/2023 (UTC)", "recording_start_time": "2023-08-14T19:20:00+00:00"}
    assert start("a.wav", {b"ICMT": json.dumps(saved).encode()})[:2] == ("2023-08-14T19:20:00+00:00", "opensoundscape")


@pytest.mark.parametrize(
    ("path", "recorder"),
    [
        ("FEN_0_20230814_190541.wav", "FEN_0"),
        ("FEN__1__20230814_190541.wav", "FEN"),
        ("S4A01234_1_20230814_190541.wav", "S4A01234"),
        ("fen/5122.230814190541.wav", "5122"),
        ("fen/0001_20230814_190541.wav", "fen"),
        ("Data/FEN_20230814_190541.wav", "FEN"),
        ("August 2023/14-Monday/a.wav", "card"),
        ("2023/08/14/fen/a.wav", "fen"),
        ("07/a.wav", "07"),
        ("Mayfield/a.wav", "Mayfield"),
        ("20230814_DUSK/S20230814T190541+0930.flac", "card"),
    ],
)
def test_recorders(path, recorder):
    assert recorder_of({}, PurePath(path), "card")[0] == recorder


def test_a_pattern_corrects_stored_times_and_undated_files_are_counted(inbox, state, bundle):
    write(inbox / "d14m08y23 at 19.wav", calls(0))
    (inbox / "CONFIG.TXT").touch()
    flags = "bioprof-daemon", "--once", "--watch", inbox, "--state-dir", state, "--bundle", bundle
    assert "1 files are dated only by their modification time" in run(*flags).stderr
    assert "inbox: 1 .txt" in run("bioprof", "status", "--state-dir", state).stdout
    assert "once each" in run(*flags, "--time-pattern", "%d%m", status=2).stderr
    for more in (("--time-pattern", "d%dm%my%y at %H"), ()):
        assert "modification time" not in run(*flags, *more).stderr
        assert iso(query(state, "SELECT start - offset_s FROM events")[0][0]) == "2023-08-14T19:00:00+00:00"


def test_new_files_keep_the_name_that_an_earlier_release_gave_their_recorder(inbox, state, bundle):
    write(inbox / "Data/FEN_20230814_190000.wav", calls(0))
    once(inbox, state, bundle)
    query(state, "UPDATE recordings SET recorder = 'Data', recorder_from = ''")
    write(inbox / "Data/FEN_20230815_190000.wav", calls(1))
    write(inbox / "Data/BOG_20230815_190000.wav", calls(2))
    assert {event["recorder"] for event in once(inbox, state, bundle)} == {"Data", "BOG"}
