"""Outputs and sources that meet what the field does: half-open links, refusals, strange certificates and firsts."""

import json
import socket
import ssl
import subprocess
import threading
import time
from contextlib import closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from bioprof_daemon.config.settings import Microphone, Settings, Stream
from bioprof_daemon.monitoring import metrics
from bioprof_daemon.outputs.mqtt import Mqtt
from bioprof_daemon.sources.capture import capture
from bioprof_model import BioprofError, Scorer
from bioprof_model.support.machine import why_no_gpu
from support import ROOT, answers, calls, free_port, need, once, pcm, query, wait_for, wav_bytes, write


@contextmanager
def web_server(answer, certificate=None):
    """`answer` gives a status and a body for a request. Yields the port, and the requests as they come."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            requests.append(self)
            status, body = answer(self)
            self.send_response(status)
            self.end_headers()
            with suppress(OSError):
                self.wfile.write(body)

        do_GET = do_POST

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate, certificate.with_suffix(".key"))
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server.server_port, requests
        server.shutdown()


@pytest.fixture
def broker(tmp_path, spawn):
    (tmp_path / "mosquitto.conf").write_text(f"listener {(port := free_port())} 127.0.0.1\nallow_anonymous true\n")
    spawn("mosquitto", "-c", "mosquitto.conf")
    wait_for(lambda: answers(port))
    return port


def retained(port, topic):
    flags = "-h", "127.0.0.1", "-p", str(port), "-t", topic, "-C", "1", "-W", "20"
    return subprocess.run([need("mosquitto_sub"), *flags], capture_output=True, text=True).stdout.strip()


def test_the_will_of_a_half_open_connection_does_not_outlast_a_new_one(broker):
    settings = Settings(mqtt=f"mqtt://127.0.0.1:{broker}", station="fen")
    old = Mqtt(settings, "same")
    assert retained(broker, "bioprof/fen/status") == "online"
    old._client.loop_stop()  # its socket stays open
    with closing(Mqtt(settings, "same")) as new:
        assert new._connected.wait(10)
        time.sleep(0.3)
        with suppress(OSError):
            old._client.socket().shutdown(socket.SHUT_RDWR)
        time.sleep(0.3)
        assert retained(broker, "bioprof/fen/status") == "online"


def test_each_recipient_stands_alone_and_a_refusal_ends(inbox, start, bundle):
    with web_server(lambda request: (403 if b"barred" in request.body else 200, b"{}")) as (port, requests):
        env = {"BIOPROF_NOTIFY": f"ntfy://me:hunter2@127.0.0.1:{port}/barred/welcome?mode=private&image=no"}
        daemon = start("--watch", inbox, "--bundle", bundle, env=env).ready()
        for number, name in enumerate(("north", "south"), 1):
            write(inbox / name / "now.wav", calls(300 + number))
            wait_for(
                lambda number=number: len(daemon.logged("alerts are given up; check this `notify` address")) == number
            )
        daemon.stop()
    assert sorted(json.loads(own.body)["topic"] for own in requests) == ["barred"] * 6 + ["welcome"] * 2
    assert "hunter2" not in daemon.log


def test_firsts_and_wanted_species_reach_notifications_metrics_and_home_assistant(inbox, state, start, bundle, broker):
    year = time.gmtime().tm_year
    write(inbox / f"{year - 1}0601_050000.wav", calls(1))
    write(inbox / f"{year}0101_000000.wav", calls(2, 3))
    once(inbox, state, bundle)
    with web_server(lambda _: (200, b"")) as (port, requests):
        env = {"NOTIFY": f"json://127.0.0.1:{port}", "NOTIFY_SPECIES": "SPECIES2", "NOTIFY_FIRST_OF_YEAR": "true"}
        env |= {"MQTT": f"mqtt://127.0.0.1:{broker}", "STATION": "fen"}
        daemon = start("--watch", inbox, "--bundle", bundle, env={f"BIOPROF_{k}": v for k, v in env.items()}).ready()
        write(inbox / "now.wav", calls(0, 0, 1, 2, 2, 3, take=6000))
        daemon.wait_for_windows(6)
        wait_for(lambda: b"species2 at inbox" in b"".join(own.body for own in requests))
    raised = query(state, "SELECT kind, label FROM alerts WHERE label IS NOT NULL")
    assert raised == [("first_record", "species0"), ("first_of_year", "species1"), ("species", "species2")]
    assert b"This station's first species0" in b"".join(own.body for own in requests)
    assert daemon.metric("bioprof_species_today") == 4
    topics = {
        name: json.loads(retained(broker, f"homeassistant/sensor/bioprof_fen/{name}/config"))["state_topic"]
        for name in ("first_record", "species_today")
    }
    assert json.loads(retained(broker, topics["first_record"]))["label"] == "species0"
    wait_for(lambda: json.loads(retained(broker, topics["species_today"]))["count"] == 4)


def test_a_consumer_is_told_of_events_that_are_taken_back(inbox, state, bundle):
    data = wav_bytes(pcm(calls(0, 1)))
    (inbox / "a.wav").write_bytes(data[: len(data) * 7 // 8])
    first = once(inbox, state, bundle)
    (inbox / "a.wav").write_bytes(data)
    second = once(inbox, state, bundle)
    taken_back = [event["id"] for event in second if event["event"] == "retracted"]
    assert taken_back == [event["id"] for event in first if event["offset_s"] >= 8] != []
    last = {event["id"]: event["event"] for event in first + second}
    standing = {own for (own,) in query(state, "SELECT id FROM events WHERE shown")}
    assert {own for own, kind in last.items() if kind != "retracted"} == standing


@pytest.mark.parametrize("named", ["localhost", "elsewhere.invalid"])
def test_a_stream_gets_no_password_until_its_certificate_is_trusted(tmp_path, named):
    files = "-keyout", tmp_path / "own.key", "-out", (certificate := tmp_path / "own.pem")
    subject = "-subj", f"/CN={named}", "-addext", f"subjectAltName=DNS:{named}"
    subprocess.run([need("openssl"), "req", "-x509", "-newkey", "rsa:2048", "-nodes", *files, *subject], check=True)
    with web_server(lambda _: (200, wav_bytes(pcm(calls(0)))), certificate) as (port, requests):

        def listen(scheme="https", **options):
            source = Stream(url=f"{scheme}://me:hunter2@localhost:{port}/", **options)
            with closing(capture(source, threading.Event())) as blocks:
                return len(next(blocks).samples)

        for options in ({}, {"scheme": "rtsps"}, *[{"ca_file": certificate}] * (named != "localhost")):
            with pytest.raises(BioprofError, match=r"certificate is refused.*`ca_file`"):
                listen(**options)
        assert not requests
        assert listen(ca_file=certificate) if named == "localhost" else listen(verify=False)


def test_portaudio_that_fails_on_import_gives_its_cause(tmp_path, monkeypatch):
    (tmp_path / "sounddevice.py").write_text("class PortAudioError(Exception): ...\nraise PortAudioError('no server')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with pytest.raises(BioprofError, match=r"PortAudio can't start \(no server\).*start PulseAudio"):
        next(capture(Microphone(), threading.Event()))


def test_a_gpu_that_is_not_used_has_a_reason(tmp_path, inbox, start, bundle, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert why_no_gpu(tmp_path) is None
    (tmp_path / "proc/driver/nvidia").mkdir(parents=True)
    prelude = (
        f"import pathlib, bioprof_model.support.machine as m; m.why_no_gpu.__defaults__ = (pathlib.Path('{tmp_path}'),)"
    )
    daemon = start("--watch", inbox, "--bundle", bundle, prelude=f"{prelude}; m.has_cuda = lambda: False").ready()
    assert daemon.metric("bioprof_gpu_unused", reason="uvm_not_loaded") == 1
    assert "nvidia-modprobe" in daemon.log


def test_detection_series_are_bounded_and_lose_no_count(tmp_path, bundle):
    own, names = metrics.Metrics(Settings(state_dir=tmp_path)), [f"bird {number}" for number in range(6000)]
    own.serving(Scorer.load(bundle).model, {"fen": names}, "cpu", "float32")
    for name in names:
        own._count_detections(("fen", name, "fresh"), 1)
    (family,) = (family for family in own.registry.collect() if family.name == "bioprof_detections")
    assert (len(family.samples), sum(sample.value for sample in family.samples)) == (2001, 6000)


def test_an_alert_rule_reaches_a_receiver_through_alertmanager(tmp_path, spawn):
    manager, absent = free_port(), free_port()
    with web_server(lambda _: (200, b"")) as (port, requests):
        changes = {"9093": manager, "9750": absent, "8080": port, "# webhook": "webhook", "for: 5m": "for: 0s"}
        for name in ("prometheus.yml", "alerts.yml", "alertmanager.yml"):
            text = (ROOT / "deploy" / name).read_text()
            for old, new in (changes | {"15s": "1s", "30s": "0s"}).items():
                text = text.replace(old, str(new))
            (tmp_path / name).write_text(text)
        flags = "--config.file=alertmanager.yml", "--storage.path=alerts", "--cluster.listen-address="
        spawn("prometheus-alertmanager", *flags, f"--web.listen-address=127.0.0.1:{manager}")
        flags = "--config.file=prometheus.yml", "--storage.tsdb.path=tsdb", "--rules.alert.resend-delay=1s"
        spawn("prometheus", *flags, f"--web.listen-address=127.0.0.1:{free_port()}")
        wait_for(lambda: requests)
    assert json.loads(requests[0].body)["commonLabels"]["alertname"] == "BioprofDown"
