"""Microphones and streams: real PulseAudio, PortAudio and mediamtx, and a simulated device for days and losses."""

import os
import subprocess
import tempfile
import time
from datetime import datetime
from types import SimpleNamespace

import numpy as np
import pytest

from bioprof_daemon.config.settings import Settings
from bioprof_daemon.monitoring.metrics import Metrics
from bioprof_daemon.monitoring.source_states import SourceStates
from bioprof_daemon.process.threads import Threads
from bioprof_daemon.records import Gap, Slice
from bioprof_daemon.sources import live
from bioprof_daemon.sources.capture import Block
from bioprof_daemon.sources.inbox import Inbox
from support import RATE, answers, calls, free_port, get, need, query, run, wait_for, write


@pytest.fixture(scope="module")
def birds(tmp_path_factory):
    """By label: a made-up clip, looped so that any 8 s hold all of it."""
    folder = tmp_path_factory.mktemp("birds")
    return {f"species{n}": write(folder / f"{n}.wav", np.tile(calls(n), 12)) for n in (0, 1)}


def next_event(daemon, source):
    """Waits for a source's next window, and returns its label and how long after the window's end it was printed."""
    seen = len(daemon.events)
    event = wait_for(lambda: next((event for event in daemon.events[seen:] if event["source"] == source), None))
    window_start = datetime.fromisoformat(event["start"]).timestamp() - event["offset_s"] % 8
    return event.get("label"), time.time() - window_start - 8


def assert_recovers(daemon, source, serve, birds):
    """`serve` starts a server that plays a file, and returns it."""
    wait_for(lambda: daemon.metric("bioprof_source_state", source=source, state="gone"))
    for label, path in birds.items():
        server = serve(path)
        wait_for(lambda: daemon.metric("bioprof_source_state", source=source, state="ok"))
        heard, delay_s = next_event(daemon, source)
        print(f"{source}: {heard} {delay_s:.2f} s after its window")
        assert heard == label
        assert 0 <= delay_s < 2
        server.kill()
        wait_for(lambda: daemon.metric("bioprof_source_state", source=source, state="gone"))
    daemon.stop()
    gaps = query(daemon.state, "SELECT start, end FROM gaps WHERE source = ? ORDER BY 1", source)
    spans = query(daemon.state, "SELECT start, start + analysed_s FROM recordings WHERE source = ?", source)
    timeline = sorted(gaps + spans)
    assert len(gaps) >= 2
    assert [start for start, _ in timeline[1:]] == pytest.approx([end for _, end in timeline[:-1]], abs=0.5)


def test_a_microphone_boots_late_is_heard_and_comes_back(start, spawn, birds, bundle):
    with tempfile.TemporaryDirectory() as home:  # short enough for a socket's path
        env = {"HOME": home, "XDG_RUNTIME_DIR": home, "PULSE_SERVER": f"unix:{home}/pulse.sock"}
        daemon = start("--mic", "pulse", "--mic", "absent", "--bundle", bundle, env=env).ready()

        def serve(path):
            modules = [
                f"module-native-protocol-unix socket={home}/pulse.sock auth-anonymous=1",
                "module-null-sink norewinds=1",
            ]
            flags = (
                "-n",
                "--exit-idle-time=-1",
                "--disable-shm",
                "--use-pid-file=no",
                *(f"--load={m}" for m in modules),
            )
            server = spawn("pulseaudio", *flags, env=os.environ | env)
            wait_for(lambda: not subprocess.run([need("pactl"), "info"], env=env, capture_output=True).returncode)
            spawn("paplay", path, env=env)
            return server

        assert_recovers(daemon, "mic:pulse", serve, birds)
        serve(birds["species0"])
        listing = run(
            "bioprof", "check", "--mic", "pulse", "--bundle", bundle, "--port", 0, env=os.environ | env
        ).stdout
        assert "ok   mic:pulse: " in listing
        assert "dBFS" in listing


def test_an_rtsp_stream_is_heard_and_its_password_stays_secret(tmp_path, start, spawn, birds, bundle):
    port, secret = free_port(), "hunter2secret"
    url = f"rtsp://birder:{secret}@127.0.0.1:{port}/pond"
    (tmp_path / "mediamtx.yml").write_text(f"""
rtspAddress: 127.0.0.1:{port}
rtspTransports: [tcp]
rtmp: no
hls: no
webrtc: no
srt: no
authInternalUsers: [{{user: birder, pass: {secret}, permissions: [{{action: publish}}, {{action: read}}]}}]
paths: {{pond: {{}}}}
""")
    need("mediamtx")
    daemon = start("--bundle", bundle, env={"BIOPROF_STREAM": url}).ready()
    metrics = get(f"{daemon.url}metrics")[1]

    def serve(path):
        server = spawn("mediamtx", "mediamtx.yml")
        wait_for(lambda: answers(port))
        spawn(
            "ffmpeg",
            "-re",
            "-i",
            path,
            "-ar",
            48_000,
            "-c:a",
            "aac",
            "-b:a",
            "160k",
            "-f",
            "rtsp",
            "-rtsp_transport",
            "tcp",
            url,
        )
        return server

    assert_recovers(daemon, f"stream:127.0.0.1:{port}", serve, birds)
    assert secret not in daemon.log + metrics + str(daemon.events)
    assert not any(secret.encode() in path.read_bytes() for path in daemon.state.glob("bioprof.sqlite*"))


def test_an_http_stream_is_heard(start, spawn, birds, bundle):
    port = free_port()
    spawn(
        "ffmpeg", "-re", "-i", birds["species1"], "-b:a", "160k", "-f", "mp3", "-listen", 1, f"http://127.0.0.1:{port}"
    )
    daemon = start("--stream", f"http://127.0.0.1:{port}/live", "--bundle", bundle).ready()
    label, delay_s = next_event(daemon, f"stream:127.0.0.1:{port}")
    assert label == "species1"
    assert delay_s < 2
    flags = "--stream", f"http://127.0.0.1:{port}/live", "--bundle", bundle, "--state-dir", daemon.state
    assert "the running daemon is hearing it" in run("bioprof", "check", *flags).stdout, "the server takes one listener"


@pytest.fixture
def simulate(tmp_path, monkeypatch):
    """Plays blocks of 1 s, which arrive at the given times, to a live source on a clock of its own."""
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now, time=lambda: 1.7e9 + clock.now)
    monkeypatch.setattr(live, "time", clock)
    settings = Settings(mic=[""], state_dir=tmp_path)
    metrics, inbox, items = Metrics(settings), Inbox(0, 1), []
    noise = np.random.default_rng(0).normal(0, 0.01, (RATE // 8, 1)).astype(np.float32)

    source = live.Live(settings.mic[0], 8, inbox, Threads(), metrics, states := SourceStates(metrics))

    def simulate(arrivals, samples=noise, is_taken=lambda now: True):
        def blocks():
            for clock.now in arrivals:
                yield Block(clock.now, len(samples), samples)
                while is_taken(clock.now) and inbox._live:
                    items.extend(inbox.take(1))

        source.listen(blocks)
        while inbox._live:
            items.extend(inbox.take(1))
        starts = [item.recording.start + item.windows[0].offset_s - 1.7e9 for item in items if isinstance(item, Slice)]
        gaps = {item.start: (item.reason, round(item.end - item.start, 1)) for item in items if isinstance(item, Gap)}
        return SimpleNamespace(starts=starts, gaps=list(gaps.values()), metrics=metrics, states=states)

    return simulate


@pytest.mark.parametrize("crystal", [0.9998, 1.0002])
def test_times_do_not_drift_with_the_devices_crystal(simulate, crystal):
    seconds = np.arange(1, 86_401)
    result = simulate((crystal * seconds + np.random.default_rng(0).exponential(0.02, len(seconds))).tolist())
    np.testing.assert_allclose(result.starts, crystal * np.arange(0, 86_400, 8), atol=0.4)
    assert not result.gaps


def test_lost_seconds_become_a_gap(simulate):
    result = simulate([*range(1, 17), *range(19, 43)])
    assert (result.starts, result.gaps) == ([0, 8, 18, 26, 34], [("overrun", 2)])


def test_seconds_that_a_stream_repeats_on_reconnecting_are_analysed_once(simulate):
    simulate(range(1, 17))
    burst = [18] * 10  # the last 10 s at once, of which 8 s have been heard
    result = simulate([*burst, *range(19, 41)])
    assert result.starts == pytest.approx([0, 8, 16, 24, 32])
    assert not any(seconds for _, seconds in result.gaps)


def test_a_full_queue_drops_windows_and_counts_them(simulate):
    result = simulate(range(1, 121), is_taken=lambda now: now > 96)
    assert (result.starts[7:9], result.gaps) == ([56, 96], [("overload", 32)])
    labels = {"source": "mic:default", "reason": "overload"}
    assert result.metrics.registry.get_sample_value("bioprof_dropped_audio_seconds_total", labels) == 32


@pytest.mark.parametrize(("gain", "state"), [(0, "flat"), (0.1, "ok"), (3, "clipping")])
def test_flat_and_clipping_are_states_of_their_own(simulate, gain, state):
    samples = np.clip(gain * np.sin(np.arange(RATE, dtype=np.float32)), -1, 1)[:, None]
    assert simulate(range(1, 9), samples).states.by_source == {"mic:default": state}
