"""Tables and folders as people have them, and training on annotated recordings."""

import json
import os
import shutil
from collections import Counter
from dataclasses import replace

import crowsetta
import numpy as np
import pytest

from bioprof_model import BioprofError, Bundle, Scorer
from bioprof_model.encoders import open_encoder
from bioprof_model.examples import ABSENT, PRESENT, UNSAID
from bioprof_model.model import Model
from bioprof_model.training.assemble import species_of
from bioprof_model.training.data import labelling
from bioprof_model.training.data.annotations import read_table
from bioprof_model.training.data.corpus import read_corpus
from bioprof_model.training.data.embedder import Embedder
from support import RATE, calls, clips_in, once, run, table, write

HEADER = "Selection\tView\tChannel\tBegin Time (s)\tEnd Time (s)\tLow Freq (Hz)\tHigh Freq (Hz)\tAnnotation\n"
RAVEN = (
    HEADER + "1\tSpectrogram 1\t1\t1.5\t3.25\t10.0\t900.0\tGrünspecht\n2\tSpectrogram 1\t1\t20\t21\t10.0\t900.0\tNA\n"
)
AUDACITY = "1.500000\t3.250000\tGrünspecht\n20.000000\t21.000000\tNA\n"


def read(tmp_path, text):
    (tmp_path / "a.txt").write_text(text, newline="")
    return [(mark.start_s, mark.end_s, mark.label) for mark in read_table(tmp_path / "a.txt").annotations]


@pytest.mark.parametrize(
    "text",
    [
        RAVEN,
        "\ufeff" + RAVEN.replace("\n", "\r\n") + "\t\t\r\n",
        "Dawn survey\n\n" + RAVEN.replace("\t", ";").replace(".", ","),
        RAVEN + RAVEN.removeprefix(HEADER).replace("Spectrogram", "Waveform"),
        RAVEN.replace("Annotation", " species ").replace("Grünspecht", '"Grünspecht "'),
        AUDACITY,
        "start_s,end_s,label\n1.5,3.25,Grünspecht\n20,21,NA\n",
        "Onset;Offset;Species\n1,5;3,25;Grünspecht\n20;21;NA\n",
        "IN FILE,OFFSET,DURATION,common_name\na.wav,1.5,1.75,Grünspecht\na.wav,20,1,NA\n",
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
        (RAVEN.replace("End Time", "Notes"), "lacks a column"),
        (RAVEN.replace("ü", "\ufffd"), "not UTF-8"),
    ],
)
def test_a_doubtful_table_is_refused_with_the_cause(tmp_path, text, cause):
    with pytest.raises(BioprofError, match=cause):
        read(tmp_path, text)


def test_a_mark_takes_the_audio_around_it_but_not_another_labels(tmp_path):
    write(tmp_path / "night.wav", calls(*[0] * 8))
    (tmp_path / "night.txt").write_text("1\t2\towl\n20\t21\towl\n22\t23\tfox\n40\t52\tunknown\n")
    spans = [(clip.label, clip.known, clip.span_s) for clip in clips_in(tmp_path)]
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


def raven(columns, *rows):
    head = f"Selection\tBegin Time (s)\tEnd Time (s)\t{columns}\n"
    return head + "".join("\t".join(map(str, (1, *row))) + "\n" for row in rows)


def site(folder, files):
    """A number is a recording of so many seconds, and text is a table."""
    for number, (name, content) in enumerate(files.items()):
        if isinstance(content, int):
            write(folder / name, np.full(4000 * content, number / 100), 4000)
        else:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content.encode("cp1252"))
    return read_corpus(folder)


def clips(*folders):
    return {f"{folder}/r{number}_0.wav": 3 for folder in folders for number in range(3)}


PAIR = raven("Species", (2, 3, "wren"), (22, 23, "owl"))
BY_BIRDNET = "Common Name\tConfidence\tBegin Path\tFile Offset (s)"
SITES = {
    "a note in another encoding": {
        "a.wav": 40,
        "a.txt": raven("Label\tNotes", (2, 3, "wren", "4 °C"), (22, 23, "owl", "")),
    },
    "a stray note under Annotation": {
        "a.wav": 40,
        "a.txt": raven("Annotation\tSpecies", (2, 3, "faint", "wren"), (22, 23, "", "owl")),
    },
    "a suffix, in a site's folder": {"marsh/a.wav": 40, "marsh/a_annotations.txt": PAIR},
    "tables apart": {"audio/x/a.aiff": 40, "audio/y/a.aiff": 30, "tables/x/a.Table.1.selections.txt": PAIR},
    "an empty table": {"marsh/a.wav": 40, "marsh/a.txt": PAIR, "marsh/b.wav": 40, "marsh/b.txt": raven("Species")},
    "a recording that has no table": {"marsh/a.wav": 40, "marsh/a.txt": PAIR, "marsh/b.wav": 40, "wood/c.wav": 40},
    "times that run on": {
        "a.flac": 40,
        "b.flac": 40,
        "all.txt": raven("Begin File\tSpecies", (2, 3, "a.wav", "wren"), (62, 63, "b.wav", "owl")),
    },
    "one list": {
        "d1/a.wav": 40,
        "d2/a.wav": 40,
        "labels.csv": "file,start,end,label\nd1/a.wav,2,3,wren\nd2\\a.wav,22,23,owl\n",
    },
    "BirdNET's own": {
        "a.wav": 40,
        "b.wav": 40,
        "BirdNET_SelectionTable.txt": raven(
            BY_BIRDNET, (2, 3, "wren", 0.9, "/x/a.wav", 2), (62, 63, "owl", 0.8, "/x/b.wav", 22)
        ),
    },
    "BirdNET's beside a person's": {
        "a.wav": 40,
        "a.txt": PAIR,
        "a.BirdNET.results.txt": "0\t3\tLarus canus, Mew Gull\t0.9\n",
    },
    "blank labels": {
        "wren/a.wav": 40,
        "wren/a.txt": raven("Annotation", (2, 3, "")),
        "owl/b.wav": 40,
        "owl/b.txt": "22\t23\t\n",
    },
}


@pytest.mark.parametrize("name", SITES)
def test_marks_are_found_wherever_and_however_they_were_saved(tmp_path, name):
    marks = [
        (mark.label, mark.start_s, mark.end_s) for file in site(tmp_path, SITES[name]).files for mark in file.marks
    ]
    assert sorted(marks) == [("owl", 22, 23), ("wren", 2, 3)]


def test_folders_follow_birdnet_analyzers_customs(tmp_path):
    corpus = site(tmp_path, clips("wren", "wren,owl", "-wren", "Noise", "Silence", "Other", "negative"))
    counts = Counter((mark.label, mark.present, mark.known) for file in corpus.files for mark in file.marks)
    assert counts == {
        ("wren", True, True): 6,
        ("owl", True, True): 3,
        ("wren", False, True): 3,
        ("background", True, True): 6,
        ("unknown", True, False): 3,
        ("", False, True): 3,
    }


def test_a_programs_output_never_overrules_a_folder_and_nothing_is_passed_over_in_silence(tmp_path):
    files = clips("wren", "owl")
    files |= {name.replace(".wav", ".BirdNET.results.txt"): "0\t3\tLarus canus, Mew Gull\t0.9\n" for name in files}
    corpus = site(tmp_path, files | {"wren/r0_0.csv": "PPS,SAMPLES\n0,48000\n", "marks.xlsx": "PK"})
    assert Counter(file.marks[0].label for file in corpus.files) == {"wren": 3, "owl": 3}
    assert all(part in "\n".join(corpus.account()) for part in ("6 in all", "r0_0.csv", "marks.xlsx", "3 clips"))


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"marsh/dawn.wav": 40, "marsh/dusk.txt": PAIR}, "no recording here matches"),
        ({"dawn.wav": 40, "dawn_2.txt": PAIR}, "no recording here matches"),
        ({"x/a.wav": 40, "y/a.wav": 40, "a.txt": PAIR}, "could be about"),
        ({"a.wav": 10, "a.txt": PAIR}, "starts after a.wav ends"),
    ],
)
def test_a_table_that_fits_no_recording_stops_the_run(tmp_path, files, cause):
    with pytest.raises(BioprofError, match=cause):
        site(tmp_path, files)


@pytest.mark.parametrize(("examples_only", "unmarked"), [(False, [[ABSENT] * 2] * 2), (True, [[UNSAID] * 2] * 2)])
def test_marks_overlap_by_view_and_unmarked_audio_is_none_of_them(tmp_path, tiny_encoder, examples_only, unmarked):
    write(tmp_path / "a.wav", calls(0, 1, 2))
    (tmp_path / "a.txt").write_text("1\t2\towl\n1.5\t7\twren\n23\t24\towl\n")
    (windows,) = labelling.windows_of(Embedder(open_encoder(tiny_encoder)), read_corpus(tmp_path, examples_only).files)
    by_window = dict(zip(windows.heard.records["index"], windows.marks_of(["owl", "wren"]).tolist(), strict=True))
    assert by_window[0] == [[PRESENT, PRESENT], [ABSENT, PRESENT]]
    assert by_window.get(1, [[UNSAID] * 2] * 2) == unmarked

    many = labelling.Labelled.join([windows[[0]]] * 3 + [replace(windows[[0]], marks=0 * windows.marks[[0]])] * 3000)
    kept = labelling.thinned(many, None, 300, np.random.default_rng(0))
    assert (kept.holds(["owl"]).sum(), len(kept) < 360) == (3, True)
    assert kept.weights.sum() == pytest.approx(len(many), rel=0.2)


def test_a_species_is_known_by_any_of_its_names(birdnet):
    names = ["Turdus merula", "eurasian blackbird", "eurbla", "Turdus merula_Amsel", "Turdus merula alarm", "Engine"]
    model = Model.of(open_encoder(birdnet))
    found = [number >= 0 and model.names.scientific[number] for number in species_of(names, model).values()]
    assert found == ["Turdus merula"] * 4 + [False] * 2


def test_recorder_clips_train_a_better_detector_than_birdnet_and_evaluate_agrees_with_the_daemon(
    tmp_path, state, audio, birdnet
):
    data, flags = audio / "soundscapes/mediterranean", ("--encoder", birdnet, "--state-dir", state)
    run("bioprof-train", "--data", data / "a", *flags, "--out", tmp_path / "out")
    trained, untrained = (
        json.loads(run("bioprof", "evaluate", data / "b", *flags, "--json", "--per-file", *model).stdout)
        for model in (("--bundle", tmp_path / "out"), ("--at", "43.5,4.5"))
    )
    assert trained["f1"] > max(0.55, untrained["f1"] + 0.05)
    found = {
        (os.path.split(e["file"])[1], e["label"]) for e in once(data / "b", state, tmp_path / "out") if "label" in e
    }
    truth = {(row["file"], row["label"]) for row in table(data / "b/labels.csv")}
    assert sum(own["detections"] for own in trained["classes"]) == len(found)
    assert sum(own["right"] for own in trained["classes"]) == len(found & truth)
    assert len({own["threshold"] for own in trained["classes"]}) > 3
    assert table(state / "evaluation/curves.csv")


def test_an_owls_raven_tables_give_a_detector_that_is_the_right_way_up(tmp_path, audio, birdnet):
    data = shutil.copytree(audio / "soundscapes/boobook", tmp_path / "data", copy_function=os.symlink)
    run("bioprof-train", "--data", data, "--encoder", birdnet, "--out", tmp_path / "out")
    (held_out,) = table(tmp_path / "out/reports/precision_recall.csv")
    assert Bundle.load(tmp_path / "out").labels == ("positive",)
    assert min(float(held_out[name]) for name in ("precision", "recall", "average_precision")) > 0.6
    flags = "--bundle", tmp_path / "out", "--out", tmp_path / "again", "--json"
    assert json.loads(run("bioprof", "evaluate", data, *flags).stdout)["f1"] > 0.8
