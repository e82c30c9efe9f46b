"""Closed pipes, full disks and a cut store end in the usual way, or not at all."""

import fcntl
import os
import signal
import subprocess

import pytest

from support import BIN, NAME, calls, dated, echoes, label, mounted, once, run, stored, wait_for, write


@pytest.fixture
def daemon(inbox, state, bundle, spawn):
    first = write(inbox / dated(0), calls(*[0] * 40))
    for number in range(1, 5):
        os.link(first, inbox / dated(number))
    flags = "--watch", inbox, "--state-dir", state, "--bundle", bundle, "--port", 0
    return lambda **streams: spawn(str(BIN / "bioprof-daemon"), *flags, **streams)


def count(state):
    return len(stored(state)) if any(state.glob("clips/*")) else 0


def test_a_reader_that_closes_ends_it_as_sigpipe_would(tmp_path, daemon):
    process = daemon(stdout=subprocess.PIPE)
    process.stdout.readline()
    process.stdout.close()
    write(tmp_path / "inbox/more.wav", calls(1))
    assert process.wait(60) == 128 + signal.SIGPIPE
    assert "Traceback" not in (tmp_path / "bioprof-daemon.log").read_text()


def test_a_reader_that_blocks_does_not_hold_up_a_stop(inbox, state, bundle, daemon):
    process = daemon(stdout=subprocess.PIPE)
    fcntl.fcntl(process.stdout, fcntl.F_SETPIPE_SZ, 4096)
    wait_for(lambda: count(state) == 200)
    process.terminate()
    assert process.wait(15) == 0
    assert process.stdout.read().count(b"\n") + len(once(inbox, state, bundle)) >= 200, "the rest is printed next time"


def test_it_goes_on_when_the_logs_disk_is_full(state, daemon):
    with open("/dev/full", "w") as full:  # noqa: PTH123
        process = daemon(stdout=full, stderr=full)
    wait_for(lambda: count(state) == 200)
    assert process.poll() is None
    process.terminate()
    assert process.wait(15) == 0


@pytest.mark.parametrize("kept", [0, 100, 20_000])
def test_commands_explain_a_cut_store_in_one_line(inbox, state, bundle, kept):
    once(write(inbox / NAME, calls(0)).parent, state, bundle)
    os.truncate(state / "bioprof.sqlite", kept)
    for command in ("status", "export", "teach"):
        (line,) = run("bioprof", command, "--state-dir", state, status=1).stderr.splitlines()
        assert "bioprof-daemon" in line


def test_commands_explain_a_full_disk_in_one_line(inbox, state, bundle, monkeypatch):
    monkeypatch.setenv("BIOPROF_MIN_FREE_MB", "0")
    state.mkdir()
    with mounted("-t", "tmpfs", "-o", "size=12m", "tmpfs", state):
        once(write(inbox / NAME, echoes(300, 6)).parent, state, bundle)
        label(state, range(1, 7), "owl")
        with pytest.raises(OSError, match="No space"):
            (state / "filler").write_bytes(bytes(13_000_000))
        for command in (["teach"], ["export", "--out", state / "events.csv"]):
            lines = run("bioprof", *command, "--state-dir", state, status=1).stderr.splitlines()
            assert len([line for line in lines if not line.startswith("{")]) == 1
            assert "space" in lines[-1] or "full" in lines[-1]
