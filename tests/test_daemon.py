"""The daemon's life: bad files, kills, damage, a full disk, new bundles and systemd."""

import json
import os
import random
import shutil
import signal
import socket
import sqlite3
import time

import numpy as np
import psutil
import pytest

from bioprof_model import Bundle
from bioprof_model.support.machine import has_cuda
from support import NAME, calls, dated, get, mounted, once, query, run, stored, wait_for, wav_bytes, write


def test_it_reports_what_is_there_and_what_comes(inbox, start, bundle):
    write(inbox / "deep" / NAME, np.append(calls(0, 300), np.zeros(100_000)))
    daemon = start("--watch", inbox, "--bundle", bundle).ready()
    daemon.wait_for_windows(3)
    write(inbox / "new.wav", calls(1))
    daemon.wait_for_windows(4)
    first, second, third = daemon.events
    assert first.items() >= {"event": "detection", "source": "inbox", "label": "species0", "offset_s": 0}.items()
    assert second.items() >= {"event": "unknown", "start": "2024-05-01T05:00:08+00:00", "age": "backlog"}.items()
    assert first["knownness"] >= first["threshold"] > second["knownness"]
    assert (third["time_source"], third["age"], third["bundle"]) == ("mtime", "fresh", Bundle.load(bundle).id)
    assert [daemon.metric("bioprof_windows_total", verdict=kind) for kind in ("known", "unknown", "background")] == [
        2,
        1,
        1,
    ]
    assert daemon.metric("bioprof_detections_total", source="inbox", label="species1", age="fresh") == 1
    assert daemon.url.startswith("http://127.0.0.1:")
    assert "another BioPROF" in run("bioprof-daemon", "--watch", inbox, "--state-dir", daemon.state, status=1).stderr
    wait_for(
        lambda: "inbox: ok; 0 waiting, 2 files done" in run("bioprof", "status", "--state-dir", daemon.state).stdout
    )
    daemon.stop()


def test_bad_files_have_an_outcome_and_hold_up_nothing(inbox, start, bundle):
    for number in range(60):
        (inbox / f"nul{number}.wav").write_bytes(bytes(131_072))
    for name, data in {"empty.wav": b"", "header.wav": wav_bytes(b""), "a.w4v": b"RIFF", "junk.mp3": b"junk"}.items():
        (inbox / name).write_bytes(data)
    write(inbox / "z.wav", np.append(calls(0)[1:], np.nan), subtype="FLOAT")
    daemon = start("--watch", inbox, "--bundle", bundle, env={"BIOPROF_UNFINISHED_S": "0"}).ready()
    wait_for(lambda: daemon.events and daemon.metric("bioprof_failed_files_total") == 64)
    assert daemon.metric("bioprof_failed_files_total", reason="nul_filled") == 60
    assert len(daemon.logged("file not analysed")) == 20
    daemon.stop()
    files = json.loads(run("bioprof", "status", "--state-dir", daemon.state, "--json", "--count", 99).stdout)["files"]
    reasons = {entry["file"].rpartition("/")[2]: f"{entry['outcome']} {entry['reason']}" for entry in files}
    assert "Kaleidoscope" in reasons["a.w4v"]
    assert reasons["header.wav"] == "failed the file holds no audio"
    assert reasons["z.wav"].startswith("done repaired")


def test_a_copied_card_is_no_burst_of_activity(inbox, start, bundle):
    for number in range(20):
        write(inbox / f"undated{number}.wav", calls(*[300 + number] * 8))
    daemon = start("--watch", inbox, "--bundle", bundle).ready()
    daemon.wait_for_windows(160)
    assert daemon.metric("bioprof_windows_total", age="fresh") < 45
    assert 1 <= daemon.metric("bioprof_alerts_total") <= 2


def test_kills_at_any_moment_leave_the_events_of_a_clean_run(tmp_path, inbox, start, state, bundle):
    kills, rng = int(os.environ.get("BIOPROF_TEST_KILLS", "8")), random.Random(0)
    sound = calls(*(rng.choice([0, 1, 2, 300, 301, 302, 303]) for _ in range(40)))
    for number in range(3 * kills):
        name, rate = (
            f"u_20240501_{number // 60:02}{number % 60:02}00.{('wav', 'wav', 'flac')[number % 3]}",
            32_000 + 12_100 * (number % 2),
        )
        write(inbox / name, np.roll(sound, 977 * number), rate)
    clean, printed, progress = once(inbox, tmp_path / "clean", bundle), [], set()
    for _ in range(kills):
        daemon = start("--watch", inbox, "--once", "--bundle", bundle)
        if rng.random() < 0.8:  # the other kills fall in the start-up
            wait_for(lambda: daemon.events or daemon.process.poll() is not None)  # noqa: B023 (used at once)
        time.sleep(rng.uniform(0, 0.5))
        daemon.process.kill()
        daemon.process.wait()
        printed += daemon.events
        progress.add(len(stored(state)))
    printed += once(inbox, state, bundle)
    assert len(progress - {0, len(clean)}) >= 2, "the kills must fall in the middle of the work"
    assert stored(state) == stored(tmp_path / "clean")
    assert {event["id"] for event in printed} == {event["id"] for event in clean}


def test_a_newer_store_is_left_alone(inbox, state):
    state.mkdir()
    sqlite3.connect(state / "bioprof.sqlite").execute("PRAGMA user_version = 99").connection.close()
    assert "upgrade" in run("bioprof-daemon", "--once", "--watch", inbox, "--state-dir", state, status=1).stderr


def test_a_full_disk_is_waited_out(inbox, start, state, bundle):
    state.mkdir()
    with mounted("-t", "tmpfs", "-o", "size=8m", "tmpfs", state):
        daemon = start("--watch", inbox, "--bundle", bundle).ready()
        with pytest.raises(OSError, match="No space"):
            (state / "filler").write_bytes(bytes(9_000_000))
        write(inbox / NAME, calls(0, 1, 300))
        wait_for(lambda: daemon.logged("waiting for the disk"))
        assert get(f"{daemon.url}healthz")[0] == 503
        (state / "filler").unlink()
        daemon.wait_for_windows(3)
        assert (len(stored(state)), len(daemon.events), get(f"{daemon.url}healthz")[0]) == (3, 3, 200)
        daemon.stop()


def test_a_new_bundle_is_loaded_in_mid_stream_and_a_bad_one_refused(tmp_path, inbox, start, bundle, other_bundle):
    served = shutil.copytree(bundle, tmp_path / "served")
    first = write(inbox / dated(0), calls(*[0] * 50))
    for number in range(1, 16):
        os.link(first, inbox / dated(number))
    daemon = start("--watch", inbox, "--bundle", served).ready()
    daemon.wait_for_windows(1)
    shutil.copytree(other_bundle, served, dirs_exist_ok=True)
    daemon.process.send_signal(signal.SIGHUP)
    daemon.wait_for_windows(800)
    assert len(stored(daemon.state)) == 800
    assert {event["bundle"] for event in daemon.events} == {Bundle.load(bundle).id, Bundle.load(other_bundle).id}
    (served / "arrays.safetensors").write_bytes(b"broken")
    wait_for(lambda: daemon.metric("bioprof_bundle_reloads_total", result="refused"))
    write(inbox / "after.wav", calls(1))
    daemon.wait_for_windows(801)
    assert daemon.events[-1]["bundle"] == Bundle.load(other_bundle).id


def test_the_watchdog_is_pinged_until_inference_hangs(tmp_path, inbox, start, bundle):
    hang = "import time, bioprof_model.runtimes.cpu as cpu; cpu.CpuRuntime._hear = lambda *_: time.sleep(999)"
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(name := f"\0bioprof-{os.getpid()}")
        systemd.settimeout(60)
        env = {"NOTIFY_SOCKET": f"@{name[1:]}", "WATCHDOG_USEC": "1000000", "BIOPROF_STALL_S": "1"}
        daemon = start("--watch", inbox, "--bundle", bundle, "--device", "cpu", env=env, prelude=hang)
        assert [systemd.recv(99) for _ in range(3)] == [b"READY=1", b"WATCHDOG=1", b"WATCHDOG=1"]
        assert get(f"{daemon.ready().url}healthz") == (200, "ok\n")
        write(inbox / NAME, calls(0))
        systemd.settimeout(2)
        with pytest.raises(TimeoutError):
            for _ in range(100):
                systemd.recv(99)
        assert get(f"{daemon.url}healthz") == (503, "inference has stalled\n")


def test_check_passes_a_sound_set_up_and_gives_cures(tmp_path, inbox, state, bundle):
    flags = ("check", "--state-dir", state, "--port", 0, "--watch", inbox)
    assert "keeps up with" in run("bioprof", *flags, "--bundle", bundle).stdout
    lines = run(
        "bioprof", *flags, "--watch", tmp_path / "no", "--bundle", inbox, "--mic", "absent", status=1
    ).stdout.splitlines()
    failed = [line for line in lines if line.startswith("FAIL")]
    assert [line.split()[1].strip(":") for line in failed] == ["bundle", "folder", "mic:absent"]
    assert all("; " in line for line in failed)


def test_folders_need_neither_portaudio_nor_pytorch(inbox, start, bundle):
    write(inbox / NAME, calls(0))
    once(inbox, inbox / ".prepared", bundle, "--device", "cpu")
    without = "import sys; sys.modules['sounddevice'] = None"
    daemon = start("--watch", inbox, "--bundle", bundle, "--device", "cpu", prelude=without).ready()
    daemon.wait_for_windows(1)
    assert has_cuda() or not any("libtorch" in part.path for part in psutil.Process(daemon.process.pid).memory_maps())


def test_an_unexpected_error_fails_that_file_only_and_is_tried_again_at_the_next_start(inbox, start, state, bundle):
    fault = """
import bioprof_model.audio.compressed as compressed
decode = compressed.Compressed._decode
def fail_after_one_block(self):
    yield next(decode(self))
    raise TypeError("a library has changed")
compressed.Compressed._decode = fail_after_one_block"""
    write(inbox / "a.flac", calls(0, 1))
    write(inbox / "b.wav", calls(2))
    small = "import os; os.sched_getaffinity = lambda _: range(2)"  # which keeps decoding in the daemon's process
    daemon = start("--once", "--watch", inbox, "--bundle", bundle, prelude=small + fault)
    assert daemon.process.wait(120) == 0, daemon.log
    assert [event["label"] for event in daemon.events] == ["species0", "species2"]
    ((reason,),) = query(state, "SELECT reason FROM recordings WHERE outcome = 'failed'")
    assert "TypeError: a library has changed" in reason
    assert [event["label"] for event in once(inbox, state, bundle)] == ["species1"]
