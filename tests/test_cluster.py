"""--ray, on two nodes on loopback."""

import os
import signal
import subprocess
import sys

import numpy as np
import psutil
import pytest

from support import calls, once, stored, wait_for, write

CLUSTER = """
import sys
from ray.cluster_utils import Cluster
node = {"num_cpus": 1, "node_ip_address": "127.0.0.1", "object_store_memory": 100_000_000}
cluster = Cluster(initialize_head=True, head_node_args=node | {"include_dashboard": False})
cluster.add_node(**node)
print(cluster.address, flush=True)
sys.stdin.read()
cluster.shutdown()
"""


@pytest.fixture
def cluster(monkeypatch):
    pytest.importorskip("ray")
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # which keeps Ray on loopback, on any system
    with subprocess.Popen(
        [sys.executable, "-c", CLUSTER], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as nodes:
        yield nodes.stdout.readline().strip(), psutil.Process(nodes.pid)


def test_a_cluster_gives_a_single_runs_events_despite_a_killed_worker_and_a_killed_run(
    tmp_path, inbox, state, start, bundle, cluster
):
    address, nodes = cluster
    sound = calls(*[0, 300, 1, 301, 302] * 10)
    for number in range(12):
        write(
            inbox / f"u_20240501_05{number:02}00.{'flac' if number % 4 else 'wav'}",
            np.roll(sound, 999 * number)[:-9999],
        )
    write(inbox / "z_20240502_000000.wav", np.tile(sound[::4], 10), 8000)
    (inbox / "bad.mp3").write_text("junk")
    once(inbox, tmp_path / "single", bundle, "--device", "cpu")

    first = start("--once", "--ray", address, "--watch", inbox, "--bundle", bundle)
    count = len(wait_for(lambda: first.events, 120))
    workers = wait_for(lambda: [p for p in nodes.children(recursive=True) if "hear_part" in " ".join(p.cmdline())])
    os.kill(workers[0].pid, signal.SIGKILL)
    wait_for(lambda: len(first.events) > count + 200, 120)
    first.process.kill()
    first.process.wait()
    assert len(stored(state)) < len(stored(tmp_path / "single"))
    once(inbox, state, bundle, "--ray", address)
    assert stored(state) == stored(tmp_path / "single")
    assert list((state / "clips").iterdir())
