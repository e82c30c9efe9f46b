"""Metrics, alerts, MQTT, notifications and the deploy files, against the real programs."""

import json
import re
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace
from urllib.parse import urlencode

from paho.mqtt.client import CallbackAPIVersion, Client

from bioprof_daemon.analysis.alerts import Alerts
from bioprof_daemon.store import opening
from bioprof_daemon.store.database import Database
from support import BIN, NAME, ROOT, answers, calls, echoes, free_port, get, need, once, query, wait_for, write

DEPLOY = ROOT / "deploy"


def tool(program, *arguments, **options):
    result = subprocess.run([need(program), *map(str, arguments)], capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout + result.stderr


def test_prometheus_answers_every_dashboard_query(tmp_path, inbox, start, spawn, bundle):
    daemon, port = start("--watch", inbox, "--mic", "absent", "--bundle", bundle).ready(), free_port()
    config = (
        (DEPLOY / "prometheus.yml").read_text().replace("15s", "1s").replace("alerts.yml", str(DEPLOY / "alerts.yml"))
    )
    (tmp_path / "prometheus.yml").write_text(config.replace("127.0.0.1:9750", daemon.url.split("/")[2]))
    spawn(
        "prometheus",
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=tsdb",
        f"--web.listen-address=127.0.0.1:{port}",
    )

    def values(expression):
        status, text = get(f"http://127.0.0.1:{port}/api/v1/query?{urlencode({'query': expression})}")
        found = json.loads(text)["data"]["result"] if status == 200 else []
        return [float(series["value"][1]) for series in found if series["value"][1] != "NaN"]

    wait_for(lambda: answers(port) and values("up") == [1])
    write(inbox / "now.wav", calls(0, 300))
    wait_for(lambda: values("sum(bioprof_windows_total)") == [2])
    for panel in json.loads((DEPLOY / "grafana/dashboard.json").read_text())["panels"]:
        assert values(panel["targets"][0]["expr"].replace("$source", ".*")), panel["title"]
    exposition = get(f"{daemon.url}metrics")[1]
    assert tool("promtool", "check", "metrics", input=exposition) == ""
    assert str(tmp_path) not in exposition
    for page in (DEPLOY / "alerts.yml", ROOT / "docs/metrics.md"):
        assert all(f"# TYPE {name} " in exposition for name in re.findall(r"bioprof_\w+", page.read_text()))


def test_drift_rises_where_the_bundle_does_not_fit(tmp_path, start, bundle):
    write(tmp_path / "home/a.wav", calls(*[0, 1, 2, 3] * 15))
    write(tmp_path / "abroad/a.wav", calls(*range(300, 360)))
    daemon = start("--watch", tmp_path / "home", "--watch", tmp_path / "abroad", "--bundle", bundle).ready()
    daemon.wait_for_windows(120)
    assert (
        daemon.metric("bioprof_drift_ratio", source="home")
        < 0.3
        < 0.7
        < daemon.metric("bioprof_drift_ratio", source="abroad")
    )


def test_the_alert_rules_pass_their_tests():
    tool("promtool", "check", "config", DEPLOY / "prometheus.yml")
    assert "SUCCESS" in tool("promtool", "test", "rules", DEPLOY / "alerts_test.yml")


def test_the_unit_is_valid_and_hardened(tmp_path):
    unit = tmp_path / "bioprof.service"
    unit.write_text((DEPLOY / unit.name).read_text().replace("/opt/bioprof/.venv/bin", str(BIN)))
    assert tool("systemd-analyze", "verify", unit) == ""
    tool("systemd-analyze", "security", "--offline=true", "--threshold=25", unit)


def test_alerts_are_for_what_is_new_at_a_recorder(state):
    state.mkdir()
    opening.prepare(db := Database(state))
    alerts = Alerts(db, cooldown_s=900)

    def heard(times, group, recorder="north", fresh=True):
        place = {
            "recording": SimpleNamespace(source="cards", recorder=recorder),
            "found": SimpleNamespace(duration_s=8),
        }
        events = (SimpleNamespace(start=time, group=group, fresh=fresh, **place) for time in times)
        return [kind for event in events if (kind := alerts.consider(event, event.start))]

    assert heard(range(0, 2000, 8), group=1) == ["new_sound"]
    assert heard([3000, 6000, 90_000], group=1) == []
    assert heard([90_008, 90_016], group=1, recorder="south") == ["new_sound"]
    assert heard([90_008, 90_016, 90_200], group=2) == ["new_sound"]
    assert heard([95_000, 95_100, 95_200], group=3, fresh=False) + heard([99_000], group=3) == []
    assert sum(len(heard([100_000 + 80 * n], 10 + n)) for n in range(10)) == 3
    assert heard([900_000, 900_008], group=1) == ["unknown"]
    assert heard([33_000_000], group=50) + heard([901_000], group=51) == ["new_sound"] * 2, "the clock was a year fast"


def test_a_sound_is_new_only_at_a_recorder_that_has_never_heard_it(inbox, state, bundle):
    write(inbox / "north" / NAME, echoes(300, 4))
    once(inbox, state, bundle)
    for name in ("north", "south"):
        write(inbox / name / "now.wav", echoes(300, 1) * (0.9 if name == "north" else 0.8))
    assert len({event["group"] for event in once(inbox, state, bundle)}) == 1
    assert query(state, "SELECT kind, recorder FROM alerts ORDER BY 2") == [
        ("unknown", "north"),
        ("new_sound", "south"),
    ]


def test_mosquitto_gets_every_event_across_a_restart(tmp_path, inbox, start, spawn, bundle):
    port, received = free_port(), {}
    config = f"listener {port} 127.0.0.1\nallow_anonymous true\nuser root\n"
    config += f"persistence true\npersistence_location {tmp_path}/\n"
    (tmp_path / "mosquitto.conf").write_text(config)
    broker = spawn("mosquitto", "-c", "mosquitto.conf")
    wait_for(lambda: answers(port))
    client, subscribed = Client(CallbackAPIVersion.VERSION2, "test", clean_session=False), threading.Event()
    client.on_message = lambda _c, _d, message: received.setdefault(message.topic, []).append(message.payload)
    client.on_subscribe = lambda *_: subscribed.set()
    client.connect("127.0.0.1", port)
    client.subscribe("#", 1)
    client.loop_start()
    assert subscribed.wait(10)

    def ids():
        return {json.loads(payload)["id"] for payload in received.get("bioprof/pond/events", [])}

    flags, env = (
        ("--watch", inbox, "--bundle", bundle),
        {"BIOPROF_MQTT": f"mqtt://127.0.0.1:{port}", "BIOPROF_STATION": "pond"},
    )
    first = start(*flags, env=env).ready()
    write(inbox / "now.wav", calls(0, 300))
    wait_for(lambda: len(ids()) == 2 and "bioprof/pond/alerts" in received)
    broker.terminate()
    broker.wait()
    write(inbox / NAME, calls(1, 2, 3))
    first.wait_for_windows(5)
    assert first.metric("bioprof_output_pending_messages", output="mqtt") == 3
    first.stop()
    start(*flags, env=env).ready()
    spawn("mosquitto", "-c", "mosquitto.conf")
    wait_for(lambda: ids() == {event["id"] for event in first.events}, 60)
    client.loop_stop()
    sensor = json.loads(received["homeassistant/sensor/bioprof_pond/inbox_detection/config"][0])
    assert {json.loads(payload)["label"] for payload in received[sensor["state_topic"]]} == {"species0"}
    assert received[sensor["availability_topic"]][-1] == b"online"


def test_a_webhook_gets_its_alert_after_failing(inbox, start, bundle):
    bodies = []

    class Hook(BaseHTTPRequestHandler):
        def do_POST(self):
            bodies.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(200 if len(bodies) > 1 else 500)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Hook) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"json://me:hunter2@127.0.0.1:{server.server_port}/hook"
        write(inbox / NAME, calls(301, 302))
        write(inbox / "now.wav", calls(300, 300, 300))
        daemon = start("--watch", inbox, "--bundle", bundle, env={"BIOPROF_NOTIFY": url}).ready()
        wait_for(lambda: daemon.logged("output is back"))
        daemon.stop()
        server.shutdown()
    assert len(bodies) == 2
    assert re.fullmatch(r"A new sound \(group \d\) at inbox, \S+", bodies[1]["message"])
    assert "hunter2" not in daemon.log
