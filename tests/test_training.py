"""bioprof-train, from the command line."""

import json
import os
import random
import shutil
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from typing import get_args

import numpy as np
import pytest

from bioprof_model import Bundle, Scorer
from bioprof_model.audio import synthetic
from bioprof_model.bundle import Coarsest
from bioprof_model.encoders import open_encoder
from bioprof_model.examples import Labelled
from bioprof_model.model import Model
from bioprof_model.training import assemble, cli
from bioprof_model.training.data import labelling
from bioprof_model.training.data.clip import Clip
from bioprof_model.training.data.corpus import read_corpus
from bioprof_model.training.data.embedder import Embedder
from bioprof_model.training.data.labelling import windows_of
from bioprof_model.training.methods import precision
from bioprof_model.training.methods.folds import Folds
from bioprof_model.training.reports import published
from inputs import made_up_clip
from support import RATE, calls, clips_in, run, table, write

REPORTS = """manifest metrics fusion_params val_predictions test_predictions known_class_report unknown_class_report
             known_confusion_matrix unknown_to_known_matrix""".split()  # noqa: SIM905 (shorter than a list)


@pytest.fixture
def train(tmp_path, tiny_encoder):
    def train(*flags, out="out"):
        return cli.main(list(map(str, ["--encoder", tiny_encoder, "--out", tmp_path / out, *flags])))

    return train


@pytest.fixture
def site(tmp_path, corpus):
    for side in ("known", "unknown"):
        shutil.copytree(corpus / "S1" / f"{side}S1", tmp_path / "site" / side)
    return tmp_path / "site"


@pytest.mark.parametrize("method", ["paper", "robust"])
def test_a_seed_gives_one_result_and_all_reports(tmp_path, corpus, train, method):
    for out, seed in (("a", 26), ("b", 26), ("c", 27)):
        assert train("--scenario", "s2s1", "--data-root", corpus, "--method", method, "--seed", seed, out=out) == 0
    a, b, c = (Bundle.load(tmp_path / out).id for out in "abc")
    assert a == b != c
    assert all(table(tmp_path / "a/reports" / f"{name}.csv") for name in REPORTS)


def test_the_target_site_changes_nothing_in_the_bundle(tmp_path, corpus, bundle, train):
    assert train("--data", corpus / "S1") == 0
    assert Bundle.load(tmp_path / "out").id == Bundle.load(bundle).id


def test_the_api_gives_the_trainers_scores(bundle):
    loaded = Bundle.load(bundle)
    scorer = Scorer.load(replace(loaded, ranges=None), device="cpu")  # the trainer's own precision
    for row in table(bundle / "reports/test_predictions.csv")[::3]:
        (verdict,) = scorer.score_file(row["path"])
        assert verdict.knownness == pytest.approx(float(row["knownness"]), abs=1e-6)
        assert (verdict.label or "unknown") == row["predicted"]


def test_embeddings_are_computed_once(corpus, bundle, train, monkeypatch):
    monkeypatch.delattr(Embedder, "runtime")
    assert train("--scenario", "s1s2", "--data-root", corpus, "--seed", 1) == 0


def test_the_published_splits():
    clips = [Clip(Path(f"{label}{n:02}"), label, label < "U") for label in "ABUV" for n in range(20)]
    splits = published.split(clips, 26)
    for first, seed, name, part in ((20, 27, "val_known", slice(18, 20)), (60, 20_027, "val_unknown", slice(10, 14))):
        random.Random(seed).shuffle(order := list(range(20)))
        assert set(np.flatnonzero(splits[first : first + 20] == name)) == set(order[part])
    assert [(splits == name).sum() for name in published.SPLITS[:4]] == [36, 4, 20, 8]


def test_folds_keep_recordings_and_unknown_labels_whole(site, tiny_encoder):
    for path in site.glob("known/*/*"):
        path.rename(path.with_name(f"day{int(path.stem.split('x')[1][:-2]) % 6}_{path.stem.replace('_', '')}.wav"))
    windows = Labelled.join(list(windows_of(Embedder(open_encoder(tiny_encoder)), read_corpus(site).files)))
    classes = [f"species{number}" for number in range(4)]
    folds = Folds.assign(windows, classes, np.random.default_rng(0)).of(windows)
    names = np.array(windows.labels)[windows.holds(windows.labels).argmax(1)]
    units = np.where(np.isin(names, classes), windows.recordings, names)
    assert len(set(units)) == 6 + 4
    assert all(len(set(folds[units == unit])) == 1 for unit in units)
    assert all(len(set(folds[names == name])) == 4 for name in classes)


def test_nothing_is_overwritten_unasked(tmp_path, site, train, capsys):
    assert [train("--data", site), train("--data", site), train("--data", site, "--force")] == [0, 2, 0]
    assert "--force" in capsys.readouterr().err
    assert train("--data", site, "--force", out="site") == 2
    assert (site / "known").is_dir()


def test_with_no_flags_the_daemon_serves_what_was_trained(tmp_path, corpus, tiny_encoder, inbox):
    env = os.environ | {"XDG_STATE_HOME": str(tmp_path)}
    run("bioprof-train", "--data", corpus / "S1", "--encoder", tiny_encoder, env=env)
    write(inbox / "a.wav", calls(2))
    event = json.loads(run("bioprof-daemon", "--once", "--watch", inbox, env=env).stdout)
    assert (event["label"], event["bundle"]) == ("species2", Bundle.load(tmp_path / "bioprof/bundle").id)


@pytest.mark.parametrize(("classes", "unknown"), [(1, True), (1, False), (2, False), (4, False)])
def test_five_clips_a_class_are_enough(tmp_path, site, train, classes, unknown):
    for number, folder in enumerate(sorted(site.glob("known/*"))):
        for path in sorted(folder.iterdir())[5:]:
            path.unlink()
        if number >= classes:
            shutil.rmtree(folder)
    if not unknown:
        shutil.rmtree(site / "unknown")
    assert train("--data", site if unknown else site / "known") == 0
    verdicts = Scorer.load(tmp_path / "out").score_array(calls(*[0] * 10, *range(300, 310)), RATE)
    assert sum(verdict.label == "species0" for verdict in verdicts[:10]) >= 6
    assert sum(verdict.kind == "unknown" for verdict in verdicts[10:]) >= 6


@pytest.mark.parametrize(
    ("spoil", "named"),
    [
        (lambda known: (known / "owl").mkdir(), "owl"),
        (lambda known: (known / "species0/bad.wav").write_text("text"), "bad.wav"),
        (lambda known: shutil.copy(next(known.glob("species1/*")), known / "species0/twin.wav"), "twin.wav"),
        (lambda known: write(known / "Species0/a.wav", calls(9)), "differ only in case"),
        (lambda known: write(known / "loose.wav", calls(9)), "loose.wav has no label"),
    ],
)
def test_a_fault_in_the_data_is_named(tmp_path, site, train, capsys, spoil, named):
    spoil(site / "known")
    assert train("--data", site) == 1
    assert named in capsys.readouterr().err.splitlines()[-1]
    assert not (tmp_path / "out").exists()


def test_a_rare_label_is_reported_and_set_aside(tmp_path, site, train, caplog):
    write(site / "known/owl/a.wav", calls(9))
    assert train("--data", site) == 0
    assert "'owl' (1)" in caplog.text
    assert "owl" not in Bundle.load(tmp_path / "out").labels


def test_one_unknown_clip_does_not_switch_off_what_stands_in_for_unknowns(tmp_path, site, train, capsys):
    shutil.rmtree(site / "unknown")
    assert train("--data", site, out="without") == 0
    write(site / "unknown/owl/a.wav", calls(9))
    assert train("--data", site) == 0
    assert "rejected" not in capsys.readouterr().out
    strangers = calls(*range(300, 320))
    without, with_one = (
        [v.kind for v in Scorer.load(tmp_path / out).score_array(strangers, RATE)] for out in ("without", "out")
    )
    assert with_one.count("unknown") >= max(15, without.count("unknown") - 1)
    weights = {row["cue"]: float(row["weight"]) for row in table(tmp_path / "out/reports/fusion_params.csv")}
    assert min(weight for cue, weight in weights.items() if not cue.endswith("bias")) >= 0


def test_clips_of_two_recordings_give_no_figure(tmp_path, site, train, capsys):
    for number, path in enumerate(sorted(site.glob("known/*/*"))):
        path.rename(path.with_name(f"XC100{number % 2}_{number}.wav"))
    assert train("--data", site) == 0
    summary = capsys.readouterr().out
    assert "can't tell yet" in summary
    assert "100" not in summary.partition("Report:")[0]
    assert Bundle.load(tmp_path / "out").training["validation"] == {}


def test_a_bundle_that_fails_on_its_own_audio_is_not_saved(tmp_path, site, train, capsys, monkeypatch):
    def inverted(*arguments):
        fit = fit_robust(*arguments)
        calibration = replace(own := fit.detectors.calibration, class_weights=-own.class_weights)
        return replace(fit, detectors=replace(fit.detectors, calibration=calibration))

    fit_robust = assemble.fit_robust
    monkeypatch.setattr(assemble, "fit_robust", inverted)
    assert train("--data", site) == 1
    assert "fails on its own training audio" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_a_long_clip_is_used_whole(site, tiny_encoder):
    path = write(site / "known/species0/long.wav", calls(0, 0, 0)[: 20 * RATE])
    (windows,) = windows_of(Embedder(open_encoder(tiny_encoder)), [Clip(path, "a", True).as_file()])
    assert windows.heard.records["offset_s"].tolist() == [0, 8, 16]


def test_length_does_not_give_the_class_away(tmp_path, site, train):
    """One class is filed as short clips and the others as long ones. Each must be named at the other length too."""

    def short(audio):
        return audio[max(0, int(np.abs(audio).argmax()) - RATE // 2) :][: 3 * RATE // 2]

    for take, path in enumerate(site.glob("known/species0/*")):
        write(path, short(made_up_clip(0, take)))
    assert train("--data", site) == 0
    scorer = Scorer.load(tmp_path / "out")
    assert sum(verdict.nearest == "species0" for verdict in scorer.score_array(calls(*[0] * 9), RATE)) >= 8
    others = [scorer.score_array(short(made_up_clip(1 + take % 3, take)), RATE)[0] for take in range(12)]
    assert sum(verdict.label == "species0" for verdict in others) <= 1


def test_a_class_called_background_gives_that_verdict_even_if_it_is_lively(tmp_path, site, train):
    (site / "known/species3").rename(site / "known/Background")
    assert train("--data", site) == 0
    kinds = [verdict.kind for verdict in Scorer.load(tmp_path / "out").score_array(calls(0, *[3] * 6), RATE)]
    assert kinds[0] == "known"
    assert kinds.count("background") >= 5


def test_eval_only_repeats_the_figures_and_leaves_the_bundle_alone(tmp_path, corpus, bundle, train):
    assert train("--scenario", "s1s2", "--data-root", corpus, "--eval-only", "--bundle", bundle) == 0
    (again,), (first,) = table(tmp_path / "out/reports/metrics.csv"), table(bundle / "reports/metrics.csv")
    assert list(map(float, again.values())) == pytest.approx(list(map(float, first.values())))
    assert not (tmp_path / "out/bundle.json").exists()


def test_reproducing_hears_5_s_and_writes_ablations_but_no_bundle(tmp_path, corpus, train, capsys):
    root = shutil.copytree(corpus, tmp_path / "corpus")
    quiet = synthetic.at_level(synthetic.ambience(np.random.default_rng(0)), -50)
    for name, species in (("a", 1), ("b", 2)):
        write(root / f"S2/knownS2/species0/{name}.wav", np.append(quiet[: 5 * RATE], calls(species)), subtype="FLOAT")
    assert train("--scenario", "s1s2", "--data-root", root, "--reproduce", "--ablations") == 0
    assert "13137" in capsys.readouterr().out
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["reports"]
    reports = tmp_path / "out/reports"
    a, b = (float(row["knownness"]) for row in table(reports / "test_predictions.csv")[:2])
    assert a == pytest.approx(b, abs=0.05)
    assert [len(table(reports / f"ablation_{group}.csv")) for group in ("training", "cues", "thresholds")] == [4, 31, 4]
    assert table(reports / "ablation_cues.csv")[-1]["AUROC"] == table(reports / "metrics.csv")[0]["AUROC"]


def test_the_report_stands_alone_and_keeps_labels_as_text(tmp_path, site, train, page):
    label = "=1+<img src=x onerror=alert(1)>"
    (site / "known/species0").rename(site / "known" / label)
    write(site / "known/species1/misfiled_0.wav", calls(2))
    assert train("--data", site) == 0
    requests = []
    page.on("request", requests.append)
    page.goto((tmp_path / "out/reports/report.html").as_uri())
    assert len(requests) == 1
    assert label in page.inner_text("body")
    assert "misfiled_0.wav" in page.locator("td.file").first.inner_text()
    assert page.locator("svg").count() == 3 + 4
    assert table(tmp_path / "out/reports/known_class_report.csv")[0]["label"] == f"'{label}"


def test_the_default_method_beats_the_papers_on_real_birds(bird_bundle):
    robust = float(table(bird_bundle / "reports/metrics.csv")[0]["ACC_subset_mean"])
    comparison = {
        row["measure"]: float(row["this_run"]) for row in table(bird_bundle / "reports/published_comparison.csv")
    }
    assert robust > 0.9
    assert robust > comparison["ACC_subset_mean"] > 0.8


@pytest.mark.parametrize(("side", "said"), [("knownS2", "no unknown ones"), ("unknownS2", "no known sounds")])
def test_evaluating_clips_of_one_side_says_so(tmp_path, corpus, bundle, side, said):
    flags = "--eval-only", "--bundle", bundle, "--data", corpus / "S2" / side, "--out", tmp_path
    summary = run("bioprof-train", *flags).stdout.splitlines()[0]
    assert said in summary
    assert "nan" not in summary


def test_a_precision_is_kept_only_if_it_costs_under_half_a_point(corpus, tiny_encoder, monkeypatch):
    clips, embedder = clips_in(corpus / "S1"), Embedder(open_encoder(tiny_encoder))
    files, model = [clip.as_file() for clip in clips], Model.of(embedder.encoder)
    windows = Labelled.join(list(windows_of(embedder, files)))
    everything = Labelled.join([windows, labelling.made_up(embedder, files, windows, True)])
    fit = assemble.train_detectors(everything, [f"species{number}" for number in range(4)], model)[1]
    checked, exact, rng = (fit.detectors, fit.margins), windows.heard.embeddings, np.random.default_rng(0)
    slight, gross = (exact + rng.normal(0, share * exact.std(0), exact.shape) for share in (0.001, 1))
    assert precision.cost(*checked, slight, exact) < precision.MAX_COST < precision.cost(*checked, gross, exact)

    def runtime(encoder, device, wanted, ranges):
        name = "int8" if ranges is not None else "bfloat16" if wanted == "auto" else wanted
        rows = exact + rng.normal(0, errors.get(name, 0) * exact.std(0), exact.shape)
        hear = lambda windows: SimpleNamespace(embeddings=rows[: len(windows)])  # noqa: E731 (a stub)
        return SimpleNamespace(device=f"stub {errors}", precision=name, hear=hear)

    monkeypatch.setattr(precision, "open_runtime", runtime)
    for errors, kept in (({}, "8-bit"), ({"int8": 1}, "16-bit"), ({"bfloat16": 1}, "float32")):  # noqa: B007 (the stub reads it)
        assert precision.check_precisions(embedder, clips, *checked, np.ones((3, 1)))[0] == kept


def test_a_bundle_is_served_no_coarser_than_passed_its_check(bundle):
    model = Scorer.load(bundle).model
    allowed = [
        replace(model, bundle=replace(model.bundle, precision=own)).allowed("auto") for own in get_args(Coarsest)
    ]
    assert [(name, ranges is not None) for name, ranges in allowed] == [
        ("auto", True),
        ("auto", False),
        ("float32", False),
    ]
