"""Training from long recordings with Raven tables and Audacity labels."""

import os

import crowsetta
import pytest

from bioprof_model import BioprofError, Scorer
from bioprof_model.training.annotations import read_annotations
from bioprof_model.training.corpus import read_site
from support import RATE, calls, run, write

HEADER = "Selection\tView\tChannel\tBegin Time (s)\tEnd Time (s)\tLow Freq (Hz)\tHigh Freq (Hz)\tAnnotation\n"
RAVEN = (
    HEADER + "1\tSpectrogram 1\t1\t1.5\t3.25\t10.0\t900.0\tGrünspecht\n2\tSpectrogram 1\t1\t20\t21\t10.0\t900.0\tNA\n"
)
AUDACITY = "1.500000\t3.250000\tGrünspecht\n20.000000\t21.000000\tNA\n"


def read(tmp_path, text):
    (tmp_path / "a.txt").write_text(text, newline="")
    return [(mark.start_s, mark.end_s, mark.label) for mark in read_annotations(tmp_path / "a.txt")]


@pytest.mark.parametrize(
    "text",
    [
        RAVEN,
        "\ufeff" + RAVEN.replace("\n", "\r\n") + "\t\t\r\n",
        "Dawn survey\n\n" + RAVEN.replace("\t", ";").replace(".", ","),
        RAVEN + RAVEN.removeprefix(HEADER).replace("Spectrogram", "Waveform"),
        RAVEN.replace("Annotation", " species ").replace("Grünspecht", '"Grünspecht "'),
        AUDACITY,
        AUDACITY.replace(".", ",").replace("\n", "\n\\\t100,0\t900,0\n"),
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, text):
    assert read(tmp_path, text) == [(1.5, 3.25, "Grünspecht"), (20, 21, "NA")]


def test_times_agree_with_crowsettas(tmp_path):
    ours = read(tmp_path, RAVEN.replace("NA", "owl"))
    boxes = crowsetta.formats.bbox.Raven.from_file(tmp_path / "a.txt").to_bbox()
    assert ours == [(box.onset, box.offset, box.label) for box in boxes]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (AUDACITY + "30\t29\towl\n", "line 3 ends"),
        (AUDACITY + "0:30\t31\towl\n", "'0:30' is not a time"),
        ("#DIV/0!\t31\towl\n" + AUDACITY, "is not a time"),
        (AUDACITY.replace("NA", "NA\0"), "control character"),
        (RAVEN.replace("NA", ""), "line 3 has no label"),
        (RAVEN.replace("Annotation", "Notes"), "lacks a column"),
    ],
)
def test_a_doubtful_table_is_refused_with_the_cause(tmp_path, text, cause):
    with pytest.raises(BioprofError, match=cause):
        read(tmp_path, text)


def test_a_mark_takes_the_audio_around_it_but_not_another_labels(tmp_path):
    write(tmp_path / "night.wav", calls(*[0] * 8))
    (tmp_path / "night.txt").write_text("1\t2\towl\n20\t21\towl\n22\t23\tfox\n40\t52\tunknown\n")
    spans = [(clip.label, clip.known, clip.span_s) for clip in read_site(tmp_path)]
    assert spans[:3] == [("owl", True, (0, 8)), ("owl", True, (14, 22)), ("fox", True, (21, 29))]
    assert spans[3:] == [("unknown", False, (39, 47)), ("unknown", False, (45, 53))]


def test_annotated_recordings_train_a_bundle(tmp_path, tiny_encoder):
    species = [0, 1, 100, 0, 1, 101] * 3
    marks = [(8 * n, 8 * n + 8, f"vögel{number}" if number < 9 else "unknown") for n, number in enumerate(species)]
    write(tmp_path / "data/dawn.flac", calls(*species))
    write(tmp_path / "data/dusk.wav", calls(*species, take=6000))
    (tmp_path / "data/dawn.txt").write_text("".join("{}\t{}\t{}\n".format(*mark) for mark in marks))
    rows = "".join("1\tSpectrogram 1\t1\t{}\t{}\t0\t9\t{}\n".format(*mark) for mark in marks)
    (tmp_path / "data/dusk.Table.1.selections.txt").write_text(HEADER + rows)
    plain = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    run("bioprof-train", "--data", tmp_path / "data", "--encoder", tiny_encoder, "--out", tmp_path / "out", env=plain)
    verdicts = Scorer.load(tmp_path / "out").score_array(calls(1, 0, take=7000), RATE)
    assert [verdict.label for verdict in verdicts] == ["vögel1", "vögel0"]
