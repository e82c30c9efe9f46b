"""bioprof-train --eval-only, and how results on labelled clips are told."""

from argparse import Namespace

from bioprof_model.bundle import MANIFEST, Bundle
from bioprof_model.files import printable
from bioprof_model.training import published
from bioprof_model.training.clip import as_seen_by, as_test
from bioprof_model.training.corpus import read_site
from bioprof_model.training.decided import decided
from bioprof_model.training.embedder import Embedder
from bioprof_model.training.report_page import write_page
from bioprof_model.training.reports import write_reports
from bioprof_model.training.results import SERVED, Results


def evaluate(options: Namespace) -> None:
    """Score labelled clips with an existing bundle, which stays as it is, as do its training reports."""
    folder, scenario = options.bundle or options.out, published.SCENARIOS.get(options.scenario)
    bundle = Bundle.load(folder)
    clips = as_seen_by(bundle.labels, scenario.read_target(options.data_root) if scenario else read_site(options.data))
    embedder = Embedder(bundle.open_encoder(options.encoder), options.device)
    examples = embedder.embed(clips)
    methods = Results.of(bundle.rule, bundle.labels, examples, clips).by_method(
        bundle.training["method"], decided(bundle, examples, clips, embedder)
    )
    reports = options.out / "reports"
    reports = reports / "evaluation" if (options.out / MANIFEST).exists() else reports
    write_reports(reports, bundle.rule, as_test(clips), None, next(iter(methods.values())))
    facts = {
        "Bundle": bundle.id,
        "Encoder": bundle.encoder,
        "Results": f"on {len(clips)} clips of {tested_folder(options)}",
    }
    write_page(reports / "report.html", facts, methods, None, [])
    summarise(methods, "on these clips")
    print(f"Report: {reports / 'report.html'}")


def tested_folder(options: Namespace) -> str:
    return printable(options.data or options.data_root / published.SCENARIOS[options.scenario].target)


def summarise(methods: dict[str, Results], where: str) -> None:
    """The bundle's own method, which is the first; for the paper's, also with the daemon's gate."""
    for place, (title, results) in enumerate(methods.items()):
        if not place or title.endswith(SERVED):
            _summarise(results, f"{where}, {SERVED}" if place else where)


def _summarise(results: Results, where: str) -> None:
    metrics, known = results.metrics, results.scored.known
    named = f"{metrics['ACC_k']:.1%} of known sounds named"
    rejected = f"{metrics['ACC_u_subset_mean']:.1%} of unknown ones rejected"
    if known.all():
        print(f"{named} {where}; there were no unknown ones.")
    elif not known.any():
        print(f"There were no known sounds; {rejected} {where}.")
    else:
        balanced, auroc = metrics["ACC_subset_mean"], metrics["AUROC"]
        print(f"Balanced accuracy {balanced:.1%} {where}: {named}, {rejected}; AUROC {auroc:.1%}.")
