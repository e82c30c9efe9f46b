import csv
from io import StringIO

import crowsetta
import numpy as np
import pytest
from pyarrow import parquet

from support import RATE, calls, once, run, write


@pytest.fixture(scope="module")
def export(tmp_path_factory, bundle):
    root = tmp_path_factory.mktemp("exports")
    write(root / "in/=pond/a_20240501_055944.wav", calls(0, 0, 300, 1))
    write(root / "in/=pond/a_20240501_060016.wav", calls(1, 2, take=6000))
    write(root / "in/wood/a_20240501_055944.wav", calls(3))
    write(root / "in/wood/a_20240501_080000.wav", np.zeros(20 * RATE))
    once(root / "in", root / "state", bundle)
    return lambda *flags, **options: run("bioprof", "export", "--state-dir", root / "state", *flags, **options)


def columns(result, *names):
    return [tuple(row[name] for name in names) for row in csv.DictReader(StringIO(result.stdout))]


def test_csv_is_filtered_and_keeps_names_as_text(export):
    assert len(columns(export(), "id")) == 7
    chosen = export(
        "--from", "2024-05-01T08:00+02:00", "--to", "2024-05-01T06:00:24", "--label", "species1", "--source", "in"
    )
    assert columns(chosen, "start", "recorder") == [(f"2024-05-01T06:00:{s}+00:00", "'=pond") for s in ("08", "16")]
    assert "species1" in export("--label", "speices1", status=2).stderr


def test_bouts_run_on_across_files(export):
    rows = columns(export("--bouts", "--recorder", "=pond"), "label", "duration_s", "windows")
    assert rows == [
        ("species0", "16.0", "2"),
        ("unknown", "8.0", "1"),
        ("species1", "16.0", "2"),
        ("species2", "8.0", "1"),
    ]


def test_effort_tells_absent_from_not_listening(export):
    rows = columns(export("--effort"), "hour", "analysed_s", "gap_s", "flat_s")
    seconds = [(row[0][11:13], *map(float, row[1:])) for row in rows]
    assert seconds[:4] == [("05", 16, 3584, 0), ("06", 32, 3568, 0), ("07", 0, 3600, 0), ("08", 0, 3600, 0)]
    assert seconds[4:] == [("05", 8, 3592, 0), ("06", 0, 3600, 0), ("07", 0, 3600, 0), ("08", 20, 3580, 20)]


def test_parquet_has_typed_columns(tmp_path, export):
    export("--out", tmp_path / "events.parquet", "--label", "unknown")
    (row,) = parquet.read_table(tmp_path / "events.parquet").to_pylist()
    assert (row["start"].isoformat(), row["recorder"], row["offset_s"]) == ("2024-05-01T06:00:00+00:00", "=pond", 16)


def test_raven_and_audacity_load_in_crowsetta(tmp_path, export):
    export("--format", "raven", "--out", tmp_path / "all.txt")
    boxes = crowsetta.formats.bbox.Raven.from_file(tmp_path / "all.txt").to_bbox()
    assert [box.onset for box in boxes] == [0, 8, 16, 24, 32, 40, 48]
    for kind in ("raven", "audacity"):
        export("--format", kind, "--out", tmp_path / kind, "--bouts")
    tables, tracks = (sorted((tmp_path / kind).rglob("*.txt")) for kind in ("raven", "audacity"))
    assert [len(crowsetta.formats.bbox.Raven.from_file(path).to_bbox()) for path in tables] == [3, 2, 1]
    labels = crowsetta.formats.seq.AudSeq.from_file(tracks[0]).to_seq()
    assert (labels.labels.tolist(), labels.offsets_s.tolist()) == (["species0", "unknown", "species1"], [16, 24, 32])


def test_an_export_never_replaces_a_recording(tmp_path, export):
    before = write(tmp_path / "a.WAV", calls(0)).read_bytes()
    export("--out", tmp_path / "a.WAV", status=2)
    assert (tmp_path / "a.WAV").read_bytes() == before
