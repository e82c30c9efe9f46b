import struct
from datetime import datetime
from pathlib import PurePath

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bioprof_daemon.records import iso
from bioprof_daemon.settings import zone
from bioprof_daemon.sources.timestamps import recorder_of, start_of
from support import once, query

MTIME = datetime.fromisoformat("2024-10-27T01:31:00Z").timestamp()


def start(name, chunks=None, mtime=MTIME):
    found = start_of(chunks or {}, name, zone("Europe/Berlin"), mtime, 60)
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
