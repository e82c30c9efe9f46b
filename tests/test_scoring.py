"""Bundles and the Python API."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

from bioprof_model import AudioError, BioprofError, Bundle, Scorer
from bioprof_model.audio import synthetic
from bioprof_model.bundle import STARTER
from bioprof_model.support.files import previous, replacing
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
    assert np.mean([verdict.kind != "background" for verdict in score(scorer, backgrounds)]) < 0.15
    assert np.mean([verdict.kind == "background" for verdict in score(scorer, faint)]) < 0.06


def test_a_second_bird_in_another_part_of_the_window_is_named(audio, bird_bundle):
    scorer = Scorer.load(bird_bundle)
    vireos, sparrows = (load_all(audio / "two-sites/S2/knownS2" / name)[:20] for name in ("WEVI", "HOSP"))
    pairs = score(scorer, [np.append(a[: 4 * RATE], b[4 * RATE :]) for a, b in zip(vireos, sparrows, strict=True)])
    both = [{own.label: own for own in v.detections} for v in pairs if {v.label, v.also} == {"WEVI", "HOSP"}]
    assert len(both) >= 5
    assert all(
        own["WEVI"].offset_s == 0 < own["HOSP"].offset_s and own["WEVI"].score != own["HOSP"].score for own in both
    )
    assert sum(verdict.also not in (None, "WEVI") for verdict in score(scorer, vireos)) <= 2


def test_an_unknown_bird_stands_beside_a_known_one(audio, bird_bundle):
    scorer, site = Scorer.load(bird_bundle), audio / "two-sites/S2"
    vireos, strangers = (
        load_all(site / "knownS2/WEVI")[:20],
        [load(path) for path in find(site / "unknownS2")[::5][:20]],
    )
    pairs = score(scorer, [np.append(a[: 5 * RATE], b[5 * RATE :]) for a, b in zip(vireos, strangers, strict=True)])
    beside = [verdict.unknowns[0] for verdict in pairs if verdict.label == "WEVI" and verdict.unknowns]
    print(len(beside), "of 20;", alone := sum(bool(v.label and v.unknowns) for v in score(scorer, vireos)), "alone")
    assert len(beside) >= 8
    assert np.mean([unknown.offset_s + unknown.duration_s == 8 for unknown in beside]) >= 0.8
    assert alone <= 3


def test_the_gate_never_overrules_a_confident_detection(audio, bird_bundle):
    scorer = Scorer.load(bird_bundle)
    bundle, rain = scorer.bundle, load_all(audio / "two-sites/S2/knownS2/RNFL")
    closed = replace(bundle, gate=replace(bundle.gate, weights=np.append(0 * bundle.gate.weights[1:], 9)))
    verdicts = score(Scorer(replace(scorer.model, bundle=closed), scorer.runtime), rain)
    usual = bundle.rule.calibration.steady_thresholds[bundle.labels.index("RNFL")]
    confident = [v for v in verdicts if v.knownness >= usual and v.level_db > -65]
    assert len(confident) >= 2
    assert {verdict.label for verdict in confident} == {"RNFL"}
    assert any(verdict.kind == "background" for verdict in verdicts), "the gate must have been shut"


def test_a_setting_overrides_the_threshold_of_one_class(bundle):
    def found(**settings):
        verdicts = Scorer.load(bundle, **settings).score_array(calls(0, 1), RATE)
        return {own.label: own for verdict in verdicts for own in verdict.detections}

    higher = (1 + found()["species0"].score) / 2
    assert list(found(thresholds={"Species0": higher})) == ["species1"]
    assert found(min_score=0.999999, thresholds={"species1": 0.5})["species1"].threshold == 0
    with pytest.raises(BioprofError, match="did you mean 'species"):
        found(thresholds={"specis1": 0.5})


def test_a_tail_neither_repeats_the_call_before_it_nor_sounds_stranger(bundle):
    scorer, quiet = Scorer.load(bundle), synthetic.at_level(synthetic.ambience(np.random.default_rng(0)), -60)
    call = calls(0)
    first, tail = scorer.score_array(np.append(call, calls(0, take=6000)[: 2 * RATE]), RATE)
    (alone,) = scorer.score_array(np.append(call, calls(0, take=6000)[: 2 * RATE])[-8 * RATE :], RATE)
    assert tail.knownness == pytest.approx(alone.knownness)
    assert {(own.offset_s, own.duration_s) for own in tail.detections + tail.unknowns} == {(8, 2)}
    first, tail = scorer.score_array(np.append(call, quiet[: 2 * RATE]), RATE)
    assert (first.label, tail.kind) == ("species0", "background")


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
