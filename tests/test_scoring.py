"""Bundles and the Python API."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import brentq

from bioprof_model import AudioError, BioprofError, Bundle, Scorer
from bioprof_model.audio import synthetic
from bioprof_model.audio.windows import Window
from bioprof_model.bundle import STARTER
from bioprof_model.doubt import doubts
from bioprof_model.encoders.runtime import Heard
from bioprof_model.files import previous, replacing
from bioprof_model.openset.head import Head
from clips import find, load, load_all, score
from inputs import random_weights
from support import RATE, calls, write

TIME_S = np.arange(11 * RATE) / RATE
NOISE = np.random.default_rng(0).standard_normal(11 * RATE)
NOTHING = {
    "digital silence": np.zeros(11 * RATE),
    "a constant offset": np.full(11 * RATE, 0.03),
    "mains hum": 0.2 * np.sin(2 * np.pi * 50 * TIME_S) + 0.05 * np.sin(2 * np.pi * 150 * TIME_S),
    "hum over hiss": 0.02 * np.sin(2 * np.pi * 120 * TIME_S) + 0.001 * NOISE,
    "hiss": 0.002 * NOISE,
    "hiss cut short by silence": 0.002 * NOISE * (TIME_S < 3),
}


@pytest.fixture(scope="module", params=["bundle", "bird_bundle", "starter"])
def any_scorer(request):
    if request.param == "starter":
        return request.getfixturevalue("whisper") and Scorer.load()
    return Scorer.load(request.getfixturevalue(request.param))


@pytest.mark.parametrize("name", NOTHING)
def test_silence_hum_and_quiet_are_background_at_any_length(any_scorer, name):
    sound = NOTHING[name]
    for seconds in (0.3, 3, 8.2, 10.5):
        assert {verdict.kind for verdict in any_scorer.score_array(sound[: int(seconds * RATE)], RATE)} == {
            "background"
        }


def test_a_call_in_the_last_half_second_is_heard(any_scorer):
    sound = NOTHING["hiss"][: 17 * RATE // 2].copy()
    sound[-4000:] += 0.05 * np.sin(2 * np.pi * 3000 * TIME_S[:4000]) * np.hanning(4000)
    first, tail = any_scorer.score_array(sound, RATE)
    assert (first.kind, tail.offset_s, tail.duration_s) == ("background", 8, 0.5)
    assert tail.kind != "background"


def test_real_background_is_quiet_and_faint_birds_survive(audio, bird_bundle):
    scorer, backgrounds = Scorer.load(bird_bundle), load_all(audio / "everyday/known/background")
    birds = [load(path) for path in find(audio / "two-sites/S2") if path.name.startswith("XC")]
    faint = [synthetic.mix(backgrounds[n % len(backgrounds)], bird, 0) for n, bird in enumerate(birds)]
    assert np.mean([verdict.kind != "background" for verdict in score(scorer, backgrounds)]) < 0.1
    assert np.mean([verdict.kind == "background" for verdict in score(scorer, faint)]) < 0.06


def test_a_second_bird_in_another_part_of_the_window_is_named(audio, bird_bundle):
    scorer = Scorer.load(bird_bundle)
    vireos, sparrows = (load_all(audio / "two-sites/S2/knownS2" / name)[:20] for name in ("WEVI", "HOSP"))
    pairs = score(scorer, [np.append(a[: 4 * RATE], b[4 * RATE :]) for a, b in zip(vireos, sparrows, strict=True)])
    assert sum({verdict.label, verdict.also} == {"WEVI", "HOSP"} for verdict in pairs) >= 5
    assert sum(verdict.also not in (None, "WEVI") for verdict in score(scorer, vireos)) <= 2


def test_the_starter_names_no_species_and_calls_birds_unknown(audio, whisper):
    scorer = Scorer.load()
    assert scorer.bundle.labels == ("background", "dog", "engine", "rain", "speech", "wind")
    verdicts = score(scorer, load_all(audio / "two-sites/S2/unknownS2"))
    assert np.mean([verdict.kind == "unknown" for verdict in verdicts]) > 0.9


def test_arrays_and_files_give_the_same_verdicts(tmp_path, bundle):
    scorer, samples = Scorer.load(bundle), (calls(0, 1, 300) * 32767).astype(np.int16)
    verdicts = scorer.score_array(samples, RATE)
    assert [verdict.label for verdict in verdicts] == ["species0", "species1", None]
    assert [v.knownness for v in scorer.score_file(write(tmp_path / "a.flac", samples))] == [
        v.knownness for v in verdicts
    ]
    assert [verdict.offset_s for verdict in scorer.score_array(samples, RATE, hop_s=4)] == [0, 4, 8, 12, 16]
    for wrong in (np.zeros((2, RATE)), np.full(RATE, np.nan), [[["a"]]]):
        with pytest.raises(AudioError):
            scorer.score_array(wrong, RATE)


def test_a_bundle_refuses_other_weights(tmp_path, bundle):
    with pytest.raises(BioprofError, match="trained with"):
        Scorer.load(bundle, encoder=f"birdmae:{random_weights(tmp_path / 'other', 64, 1, 2)}")


def test_a_damaged_or_newer_bundle_is_refused(tmp_path):
    copy = shutil.copytree(STARTER, tmp_path / "bundle")
    (copy / "arrays.safetensors").write_bytes((copy / "arrays.safetensors").read_bytes()[:-1] + b"x")
    with pytest.raises(BioprofError, match="damaged"):
        Bundle.load(copy)
    (copy / "bundle.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(BioprofError, match="upgrade"):
        Bundle.load(copy)


def test_an_interrupted_replacement_leaves_the_old_bundle(tmp_path):
    folder = shutil.copytree(STARTER, tmp_path / "bundle")
    with pytest.raises(KeyboardInterrupt), replacing(folder) as draft:
        draft.mkdir()
        raise KeyboardInterrupt
    assert list(tmp_path.iterdir()) == [folder]
    folder.rename(previous(folder))
    assert Bundle.load(folder).id == Bundle.load(STARTER).id


def test_only_a_verdict_that_rounding_could_change_is_in_doubt(bundle):
    scorer = Scorer.load(bundle, precision="float32")
    rule, heard = scorer.bundle.rule, scorer.runtime.hear([Window(calls(species), RATE) for species in (0, 300)])
    known, unknown = heard.embeddings
    errors = np.random.default_rng(0).normal(0, 1e-3 * (known - unknown).std(), (16, known.shape[1]))
    (is_close,) = doubts(scorer.bundle, [errors])
    edge = brentq(lambda share: rule((known + share * (unknown - known))[:1])[0][0] - rule.threshold, 0, 1)
    blends = [Heard((known + share * (unknown - known))[None], heard.profiles[:1]) for share in (0, edge, 1)]
    assert list(map(is_close, blends)) == [False, True, False]


def test_a_rejected_window_is_in_doubt_if_it_ties_with_a_class_that_would_accept_it(bundle):
    scorer = Scorer.load(bundle, precision="float32")
    heard, rule = scorer.runtime.hear([Window(calls(0), RATE)]), scorer.bundle.rule
    # Class 1 becomes a twin of class 0 that wins by a hair, though its examples lie elsewhere.
    head = Head(rule.judge.head.parameters.copy())
    head.weight[1], head.bias[1] = head.weight[0], head.bias[0] + 1e-5
    rule = replace(rule, judge=replace(rule.judge, head=head))
    first, second = (rule.fusion(rule.judge(heard.embeddings[:, 0], rule.cues, other)[0])[0] for other in (False, True))
    assert second > first + 1
    errors = np.random.default_rng(0).normal(
        0, 0.01 * scorer.bundle.memory.embeddings.std(0), (16, len(head.weight[0]))
    )
    for threshold, expected in (((first + second) / 2, True), (2 * second - first, False)):
        (is_close,) = doubts(replace(scorer.bundle, rule=replace(rule, threshold=threshold)), [errors])
        assert is_close(heard) == expected
