"""A model in ONNX format as encoder and namer. The network is our own: it measures how loud four tones are."""

import json
import shutil

import numpy as np
import pytest
import soxr
import torch

from bioprof_model import BioprofError, Scorer
from bioprof_model.audio.windows import Window
from bioprof_model.encoders import open_encoder
from bioprof_model.runtimes.devices import open_runtime
from support import RATE, dated, once, reanalyse, run, write

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")

MODEL_RATE, TONES_HZ = 16_000, (1000, 2000, 3000, 4000)
LABELS = ["Turdus merula_Eurasian Blackbird", "Ninox boobook_Southern Boobook", "Novus avis_Newcomer", "Car_horn"]
CARD = {
    "name": "Tones",
    "rate": MODEL_RATE,
    "view_s": 3,
    "embedding": 1,
    "scores": "scores",
    "scores_are": "probabilities",
}


class Tones(torch.nn.Module):
    def __init__(self):
        super().__init__()
        phases = 2 * np.pi * np.arange(250, 8001, 250)[:, None] * np.arange(256) / MODEL_RATE
        self.filters = torch.tensor(np.vstack([np.cos(phases), np.sin(phases)]) * np.hanning(256), dtype=torch.float32)

    def forward(self, audio):
        power = torch.nn.functional.conv1d(audio.reshape(1, 1, -1), self.filters[:, None], stride=128).square()
        levels = (power[:, :32] + power[:, 32:]).mean(2).add(1e-9).log()
        embedding = levels - levels.mean(1, keepdim=True)
        return torch.sigmoid(2 * embedding[:, [hz // 250 - 1 for hz in TONES_HZ]] - 7), embedding


def write_card(folder, **changes):
    values = {name: value for name, value in (CARD | changes).items() if value is not None}
    (folder / "card.toml").write_text("".join(f"{name} = {json.dumps(value)}\n" for name, value in values.items()))
    return f"onnx:{folder}"


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder, names = tmp_path_factory.mktemp("tones"), {"output_names": ["scores", "embedding"]}
    torch.onnx.export(Tones(), (torch.zeros(1, 3 * MODEL_RATE),), folder / "model.onnx", dynamo=False, **names)
    (folder / "labels.txt").write_text("\n".join(LABELS))
    return folder


@pytest.fixture
def folder(exported, tmp_path):
    return shutil.copytree(exported, tmp_path / "model")


def beeps(hz, seed=0, start_s=0, end_s=8):
    time_s, rng = np.arange(8 * RATE) / RATE, np.random.default_rng(seed)
    is_on = ((time_s + rng.random()) % 1 < 0.25) & (time_s >= start_s) & (time_s < end_s)
    return (0.1 * np.sin(2 * np.pi * hz * time_s) * is_on + rng.normal(0, 0.003, len(time_s))).astype(np.float32)


def test_each_view_is_what_the_network_itself_gives(folder):
    audio = beeps(2000, start_s=6)
    audio -= audio.mean()
    (embeddings,), (logits,), _, _ = open_runtime(open_encoder(write_card(folder)), "cpu", "float32").hear(
        [Window(audio, RATE)]
    )
    heard = torch.from_numpy(soxr.resample(audio, RATE, MODEL_RATE))
    for view, start in enumerate((0, 40_000, 80_000)):
        scores, embedding = Tones()(heard[None, start : start + 48_000])
        np.testing.assert_allclose(embeddings[1 + view], embedding[0], atol=1e-3)
        np.testing.assert_allclose(torch.sigmoid(torch.from_numpy(logits[1, view])), scores[0], atol=1e-4)


def test_it_names_its_classes_and_calls_the_rest_unknown(folder, inbox, state, tmp_path):
    write(inbox / dated(0), np.concatenate([beeps(1000), beeps(6000)]))
    write(inbox / dated(1), beeps(4000, start_s=6))
    events = once(inbox, state, "none", "--encoder", write_card(folder))
    assert [(own.get("label"), own["scientific_name"], own["offset_s"]) for own in events] == [
        ("Eurasian Blackbird", "Turdus merula", 0),
        (None, None, 8),
        ("Car_horn", None, 5),
    ]
    assert events[0]["bundle"].startswith("onnx-")
    (tmp_path / "list.txt").write_text("Eurasian Blackbird")
    assert reanalyse(state, "--species", tmp_path / "list.txt")["detections"] == "2 -> 1"
    run("bioprof", "report", "--state-dir", state, "--out", report := tmp_path / "report.html")
    assert "named by the classifier of Tones" in report.read_text()


def test_birdnets_range_model_says_which_of_its_species_live_at_a_place(folder, birdnet):
    scorer = Scorer.load(encoder=write_card(folder, birdnet=birdnet.partition(":")[2]), at="48.1,11.6")
    local, far, unlisted = (scorer.score_array(beeps(hz), RATE)[0] for hz in TONES_HZ[:3])
    assert (local.label, far.label, unlisted.label) == ("Eurasian Blackbird", None, "Newcomer")
    assert far.unknowns[0].suggestion == "Southern Boobook"


@pytest.mark.parametrize("scores", [{}, {"scores": None, "scores_are": None}])
def test_a_bundle_is_trained_on_it(folder, tmp_path, scores):
    for label, hz in (("known/Turdus merula", 1000), ("known/whistle", 6000), ("unknown/other", 5000)):
        for take in range(8):
            write(tmp_path / "data" / label / f"r{hz}x{take}_0.wav", beeps(hz, take))
    run(
        "bioprof-train", "--data", tmp_path / "data", "--encoder", write_card(folder, **scores), "--out", tmp_path / "b"
    )
    scorer = Scorer.load(tmp_path / "b")
    assert [scorer.score_array(beeps(hz, 99), RATE)[0].label for hz in (1000, 6000, 5000)] == [
        "Turdus merula",
        "whistle",
        None,
    ]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"rate": None}, "`rate` in .* is wrong"),
        ({"view_seconds": 3}, "`view_seconds` in .* is wrong"),
        ({"view_s": 9}, "`view_s` in .* is wrong"),
        ({"view_s": 5}, "80000 samples"),
        ({"embedding": "features"}, r"its outputs are 0 \(scores\), 1 \(embedding\)"),
        ({"scores": 1}, "32 scores, and labels.txt has 4 lines"),
        ({"scores_are": None}, "needs both"),
        ({"scores": None, "scores_are": None}, "names no species"),
        ({"model": "labels.txt"}, "can't be run"),
        ({"labels": "absent.txt"}, "absent.txt doesn't exist"),
    ],
)
def test_a_card_that_does_not_fit_is_refused_with_the_cause(folder, change, message):
    with pytest.raises(BioprofError, match=message):
        Scorer.load(encoder=write_card(folder, **change))


def test_the_embedding_id_follows_the_weights_and_the_card_but_not_the_name(folder):
    first = open_encoder(write_card(folder)).id
    assert (
        open_encoder(write_card(folder, name="Renamed", embedding="1")).id
        == first
        != open_encoder(write_card(folder, embedding=0)).id
    )
    (folder / "model.onnx.data").write_bytes(b"weights")
    assert open_encoder(write_card(folder)).id != first
