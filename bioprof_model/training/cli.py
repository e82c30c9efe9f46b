"""bioprof-train."""

import argparse
import logging
import sys
from collections.abc import Sequence
from pathlib import Path

from bioprof_model.errors import UsageError, exit_status
from bioprof_model.training import SEED


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="bioprof-train", description="Train a bundle for bioprof-daemon.")
    data = parser.add_mutually_exclusive_group(required=True)
    data.add_argument("--data", type=Path, metavar="DIR", help="clips in <label>/ folders, or annotated recordings")
    data.add_argument("--scenario", choices=("s1s2", "s2s1"), help="train on one site and test on the other")
    add = parser.add_argument
    add("--data-root", type=Path, default=Path("data/SCorpora"), metavar="DIR", help="holds S1/ and S2/ (%(default)s)")
    add(
        "--encoder",
        metavar="E",
        help="birdmae (default), birdnet or whisper; KIND:FOLDER for files that you have; onnx:FOLDER",
    )
    add("--method", choices=("robust", "paper"), help="default: robust")
    add("--examples-only", action="store_true", help="the tables mark only examples; ignore the audio between marks")
    add("--out", type=Path, metavar="DIR", help="default: <state>/bundle, which the daemon serves")
    add("--state-dir", type=Path, metavar="DIR", help="the daemon's state folder")
    add("--config", type=Path, metavar="FILE", help="the daemon's settings file, read for its state folder")
    add("--force", "--overwrite", action="store_true", help="replace an existing bundle")
    add("--seed", type=int, default=SEED, help="default: %(default)s")
    add("--device", choices=("auto", "cpu", "cuda"), default="auto")
    add("--ablations", action="store_true", help="also run the paper's three groups of ablations")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--eval-only", action="store_true", help="score the data with an existing bundle")
    mode.add_argument("--reproduce", action="store_true", help="hear only the first 5 s, as published; reports only")
    add("--bundle", type=Path, metavar="DIR", help="the bundle for --eval-only (default: the one at --out)")
    return parser


def _run(options: argparse.Namespace) -> None:
    from bioprof_model.support.config import shared_settings
    from bioprof_model.training.run import evaluate, train

    if options.bundle and not options.eval_only:
        raise UsageError("--bundle goes with --eval-only; say where a new bundle goes with --out")
    if options.reproduce and options.method == "robust":
        raise UsageError("--reproduce uses the paper's method; leave out --method robust")
    if options.eval_only and options.ablations:
        raise UsageError("--ablations trains; leave out --eval-only")
    if options.seed < 0:
        raise UsageError("--seed can't be negative")
    options.method = options.method or ("paper" if options.reproduce else "robust")
    name = "reproduction" if options.reproduce else "bundle"
    options.out = options.out or options.bundle or shared_settings(options.config, options.state_dir).state_dir / name
    (evaluate if options.eval_only else train)(options)


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    logging.basicConfig(stream=sys.stderr, format="%(message)s")
    logging.getLogger("bioprof_model").setLevel(logging.INFO)
    return exit_status("bioprof-train", lambda: _run(options))
