"""Running the commands as a user would, and watching them."""

import json
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import contextmanager

from prometheus_client.parser import text_string_to_metric_families

DAEMON = (sys.executable, "-c", "from bioprof_daemon.cli import daemon_main; daemon_main()")
TRAIN = (sys.executable, "-c", "import sys; from bioprof_model.training.cli import main; sys.exit(main())")


def seconds(*command, **options):
    began = time.perf_counter()
    output(*command, **options)
    return time.perf_counter() - began


def output(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False, **options)
    if result.returncode:
        sys.exit(result.stderr[-2000:])
    return result.stdout


@contextmanager
def daemon(*flags, until="ready", stdout=subprocess.DEVNULL, state=None, prelude=""):
    """A daemon, on a new store unless `state` is given. Yields it and its `until` log entry, once that has come."""
    with tempfile.TemporaryDirectory() as fresh:
        own = ["--state-dir", state or fresh, "--config", "/dev/null", "--metrics-port", 0]
        command = [*DAEMON[:2], prelude + DAEMON[2], *own, *flags]
        with subprocess.Popen(list(map(str, command)), stdout=stdout, stderr=subprocess.PIPE, text=True) as process:
            try:
                for line in process.stderr:
                    if line.startswith("{") and (entry := json.loads(line))["event"] == until:
                        break
                else:
                    sys.exit(line)
                yield process, entry
            finally:
                process.terminate()


def once(folder, *flags, prelude=""):
    """Seconds from a loaded model until every event is stored and the process has gone, and the precision used."""
    with daemon("--watch", folder, "--once", *flags, until="serving", prelude=prelude) as (process, entry):
        began, said = time.perf_counter(), process.stderr.read()
        if process.wait():
            sys.exit(said)
        return time.perf_counter() - began, entry["precision"]


def metric(url, name):
    with urllib.request.urlopen(url) as response:
        families = text_string_to_metric_families(response.read().decode())
    return sum(sample.value for family in families for sample in family.samples if sample.name == name)
