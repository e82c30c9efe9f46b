"""Bird-MAE's speed beside the published recipe's, in one run. It needs no download, and uses a GPU if there is one."""

import argparse
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

import inputs
from bioprof_model import Scorer
from bioprof_model.support.machine import cores, has_cuda
from clips import find, load_all, score
from running import DAEMON, TRAIN, daemon, metric, once, output, seconds

HERE = Path(__file__).parent
ROWS = ("once", "watching", "api", "host", "verdicts", "start", "live")
NO_ENCODER = f"import sys; sys.path.append({str(HERE)!r}); import instant; instant.install(); "

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--weights", type=Path, help="a Bird-MAE folder (default: random weights of its shape)")
parser.add_argument("--data-root", type=Path, help="a two-site corpus (default: made-up calls)")
parser.add_argument("--bundle", type=Path, help="one trained on --weights, in place of timing the trainer")
parser.add_argument("--peer", type=Path, default=HERE / "baseline.py", help="prints the published recipe's rate")
parser.add_argument("--windows", type=int, help="in each input (default: 128 a core, or 20,000 on a GPU)")
parser.add_argument("--host-windows", type=int, default=10_000, help="in each input of the host row (%(default)s)")
parser.add_argument("--rows", nargs="*", choices=ROWS, default=ROWS)
parser.add_argument("--kinds", nargs="+", choices=inputs.KINDS, default=list(inputs.KINDS), metavar="KIND")
parser.add_argument("--mic", action="append", default=[], help="an input device for the live row; may be repeated")
options = parser.parse_args()


def show(title, value, beside=""):
    print(f"{title:<58} {value:>26}  {beside}", flush=True)


def published_rate():
    return float(output(sys.executable, options.peer, weights, device))


def train(encoder, out, *flags):
    """Seconds, with nothing cached."""
    command = [*TRAIN, "--scenario", "s1s2", "--data-root", corpus, "--encoder", encoder, "--out", out, *flags]
    return seconds(*command, env=os.environ | {"BIOPROF_CACHE_DIR": str(work / f"{out.name}-cache")})


def time_once(folder, count):
    return once(folder, "--bundle", bundle)[0]


def time_watching(folder, count):
    time.sleep(3)  # so that the daemon finds the files settled
    with daemon("--watch", folder, "--bundle", bundle) as (_, ready):
        began = time.perf_counter()
        while metric(ready["metrics"], "bioprof_windows_total") < count:
            time.sleep(0.25)
        return time.perf_counter() - began


def time_api(folder, count):
    scorer, paths, began = Scorer.load(bundle), find(folder), time.perf_counter()
    assert sum(1 for _ in scorer.score_files(paths)) >= count
    return time.perf_counter() - began


def throughput():
    interfaces = {"once": time_once, "watching": time_watching, "api": time_api}
    chosen = {name: measure for name, measure in interfaces.items() if name in options.rows}
    for kind in options.kinds if chosen else ():
        with inputs.recorded(work / "files", kind, clips, windows) as (folder, count):
            for name, measure in chosen.items():
                rate = count / measure(folder, count)
                show(f"{kind}, {name}", f"{rate:.1f} windows/s", f"{rate / baseline:.2f}x")


def host():
    for kind in options.kinds:
        with inputs.recorded(work / "files", kind, clips, options.host_windows) as (folder, count):
            took = once(folder, "--bundle", bundle, prelude=NO_ENCODER)[0]
        show(f"{kind}, once, with an encoder that takes no time", f"{count / took:.0f} windows/s")


def verdicts():
    fast, exact = (score(Scorer.load(bundle, precision=precision), clips) for precision in ("auto", "float32"))
    same = sum((a.kind, a.label) == (b.kind, b.label) for a, b in zip(fast, exact, strict=True))
    show("verdicts equal to float32's", f"{same} of {len(clips)}", f"{same / len(clips):.1%}")


def start():
    inputs.recordings(work / "few", "8 s WAVs", clips, 4)
    flags = "--watch", work / "few", "--once", "--bundle", bundle

    def first_event():
        began = time.perf_counter()
        with daemon(*flags, until="serving", stdout=subprocess.PIPE) as (process, _):
            assert process.stdout.readline()
            return time.perf_counter() - began

    torch = statistics.median(seconds(sys.executable, "-c", "import torch") for _ in range(3))
    first = statistics.median(first_event() for _ in range(3))
    show("warm start to first event", f"{first:.2f} s", f"{first / torch:.2f}x `import torch` ({torch:.2f} s)")
    show("--help", f"{max(statistics.median(seconds(*c, '--help') for _ in range(3)) for c in (DAEMON, TRAIN)):.2f} s")


def live():
    with daemon("--bundle", bundle, *(f"--mic={name}" for name in options.mic)) as (process, ready):
        time.sleep(20)
        family = [own := psutil.Process(process.pid), *own.children()]

        def used():
            return sum(member.cpu_times().user + member.cpu_times().system for member in family)

        before = used()
        time.sleep(48)
        share, resident = (used() - before) / 48 / 2, sum(member.memory_info().rss for member in family)
        heard = metric(ready["metrics"], "bioprof_windows_total")
    title = f"{len(options.mic)} live microphones ({heard:.0f} windows)"
    show(title, f"{resident / 1e9:.2f} GB", f"{share:.1%} of two cores")


with tempfile.TemporaryDirectory() as scratch:
    work, device = Path(scratch), "cuda" if has_cuda() else "cpu"
    weights = options.weights or inputs.random_weights(work / "weights")
    corpus = options.data_root or inputs.made_up_corpus(work / "corpus", takes=80 if device == "cuda" else 20)
    clips, windows = load_all(corpus / "S2"), options.windows or (20_000 if device == "cuda" else 128 * cores())
    random.Random(0).shuffle(clips)  # an input may hold only the first few hundred
    baseline, bundle = published_rate(), options.bundle or work / "bundle"
    show(f"published recipe, {device}, {cores()} cores", f"{baseline:.2f} windows/s")
    if not options.bundle:
        took, passes_s = train(f"birdmae:{weights}", bundle, "--method", "paper"), 50 * len(find(corpus)) / baseline
        show(f"--method paper, {len(find(corpus))} fresh clips", f"{took:.0f} s", f"{passes_s / took:.0f}x 50 passes")
    show("precision", Scorer.load(bundle).runtime.precision)
    throughput()
    for row in (host, verdicts, start, live):
        if row.__name__ in options.rows:
            row() if row is not live or options.mic else show(row.__name__, "not run: see --help")
    show("published recipe again", f"{published_rate():.2f} windows/s")
