"""The review page in Chromium, used as a newcomer would."""

import csv
import json
import os
import shutil
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest
from playwright.sync_api import expect

from bioprof_model import Scorer
from clips import find
from support import NAME, answers, calls, echoes, exported, free_port, get, query, run, wait_for, write


def name_and_teach(page, daemon, groups, name):
    """Three clicks a group, and two more. Returns once the daemon serves the result."""
    page.goto(daemon.url)
    for group in groups:
        page.get_by_role("link", name="Unknown", exact=True).click()
        page.get_by_role("link", name=f"Sound {group}", exact=True).click()
        page.get_by_label("Name this sound…").fill(name)
        page.get_by_role("button", name="Name", exact=True).click()
        expect(page.get_by_role("link", name="Teach the station")).to_be_visible()
    page.get_by_role("link", name="Teach the station").click()
    page.get_by_role("button", name="Teach now").click()
    expect(page.get_by_text("The station is now using bundle")).to_be_visible(timeout=180_000)


@pytest.mark.parametrize("beginning", ["birdnet", "starter"])
def test_from_an_unknown_woodpecker_to_a_named_one(request, tmp_path, inbox, start, page, audio, beginning):
    sites, flags = audio / "two-sites", ()
    if beginning == "birdnet":
        shutil.copytree(sites / "S1", tmp_path / "S1", ignore=shutil.ignore_patterns("RBWO"), copy_function=os.symlink)
        run(
            "bioprof-train",
            "--data",
            tmp_path / "S1",
            "--encoder",
            request.getfixturevalue("birdnet"),
            "--out",
            tmp_path / "b",
        )
        flags = ("--bundle", tmp_path / "b")
    else:
        request.getfixturevalue("whisper")
    for path in (fed := find(sites / "S1/knownS1/RBWO") + find(sites / "S2/unknownS2")[::2]):
        shutil.copyfile(path, inbox / f"{path.stem}-{path.parent.name}.ogg")
    daemon = start("--watch", inbox, *flags).ready()
    daemon.wait_for_windows(len(fed))
    woodpeckers = (
        "SELECT group_id FROM event_rows WHERE file LIKE '%RBWO%' AND group_id GROUP BY 1 ORDER BY count(*) DESC"
    )
    (group,), (second,), *_ = query(daemon.state, woodpeckers)
    suggested = json.loads(get(f"{daemon.url}api/groups/{group}")[1])
    name_and_teach(page, daemon, [group, second], "RBWO")

    for path in (known := [own for n, own in enumerate(find(sites / "S2/knownS2")) if n % 2 or "RBWO" in own.parts]):
        shutil.copyfile(path, inbox / f"{path.stem}-{path.parent.name}-S2.ogg")
    daemon.wait_for_windows(len(fed) + len(known), 120)
    said = {event["file"]: event.get("label") for event in reversed(daemon.events)}  # each window's surest
    old = Scorer.load(*flags[1:])
    right = np.array(
        [said.get(str(inbox / f"{path.stem}-{path.parent.name}-S2.ogg")) == path.parent.name for path in known]
    )
    were_right = np.array(
        [verdict.label == path.parent.name for path, verdict in old.score_files(known) if not verdict.offset_s]
    )
    is_new = np.array([path.parent.name == "RBWO" for path in known])
    mistaken = sum(label == "RBWO" and "RBWO" not in file for file, label in said.items())
    print(f"RBWO {right[is_new].mean():.1%}, and {mistaken} other clips are taken for it")
    print(f"other classes {were_right[~is_new].mean():.1%} -> {right[~is_new].mean():.1%}")
    if beginning == "birdnet":
        assert suggested["suggestion"] == "Red-bellied Woodpecker"
        assert suggested["suggestion_score"] > 0.9
        assert right[is_new].mean() >= 0.75
        assert right[~is_new].mean() >= were_right[~is_new].mean() - 0.02
    else:
        assert right[is_new].any()
        assert daemon.logged("serving")[-1]["labels"] == "RBWO, background, dog, engine, rain, speech, wind"
    page.get_by_role("button", name="Roll back").click()
    wait_for(lambda: daemon.metric("bioprof_bundle_info", bundle=old.bundle.id))


@pytest.fixture
def daemon(inbox, start, bundle):
    write(inbox / NAME, np.append(echoes(300, 7), calls(0, 1)))
    daemon = start("--watch", inbox, "--bundle", bundle).ready()
    daemon.wait_for_windows(9)
    return daemon


def test_reviewing_by_keyboard_with_undo_and_labels_as_text(page, daemon):
    def labelled():
        return [label for (label,) in query(daemon.state, "SELECT name FROM labels WHERE name IS NOT NULL ORDER BY 1")]

    name, requests = "=<img src=x onerror=alert(1)>", []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(daemon.url)
    for keys, then in (
        (["j", "Enter"], "Sound 1"),
        (["j", " ", "x"], "Dropped 1 clip"),
        (["j", "b"], "Labelled 1 clip"),
    ):
        expect(page.locator("article").first).to_be_visible()
        for key in keys:
            page.keyboard.press(key)
        expect(page.locator("h1, #toast").filter(has_text=then)).to_be_visible()
        page.wait_for_timeout(300)
    assert labelled() == ["", "background"]
    assert any(url.endswith(".wav") for url in requests)
    page.keyboard.press("u")
    expect(page.get_by_text("name the 6 clips left")).to_be_visible()
    page.keyboard.press("Escape")
    page.keyboard.press("n")
    page.keyboard.type(f"{name}\n")
    expect(page.get_by_text(f"✓ {name}").first).to_be_visible()
    assert labelled() == ["", *[name] * 6]

    page.get_by_placeholder("Your name").fill("the warden")
    page.get_by_role("link", name="Detections").click()
    page.get_by_role("button", name="Confirm").last.click()
    expect(page.get_by_text("✓ species1")).to_be_visible()
    page.get_by_label("Correct to…").first.fill("species2")
    page.keyboard.press("Enter")
    expect(page.get_by_text("✓ species2")).to_be_visible()
    page.get_by_role("button", name="Similar").first.click()
    expect(page.locator("article")).to_have_count(9)
    assert all(url.startswith(daemon.url) for url in requests)
    rows = csv.DictReader(run("bioprof", "export", "--state-dir", daemon.state).stdout.splitlines())
    assert {row["reviewed"] for row in rows} == {"dropped", f"'{name}", "species1", "species2"}
    assert query(daemon.state, "SELECT name FROM labels WHERE who = 'the warden' ORDER BY 1") == [
        ("species1",),
        ("species2",),
    ]


def test_each_view_fits_a_phone(page, daemon):
    page.set_viewport_size({"width": 360, "height": 740})
    for view in (
        "species",
        "detections",
        "activity",
        "validate?species=species0",
        "groups",
        "group/1",
        "station",
        "sites",
    ):
        page.goto(f"{daemon.url}#{view}")
        expect(page.locator("main .card, main table").first).to_be_visible()
        wider = "[...document.querySelectorAll('html, .scroll')].filter((own) => own.scrollWidth > own.clientWidth)"
        assert page.evaluate(f"() => {wider}.length") == 0, view


def names(daemon):
    return [name for (name,) in query(daemon.state, "SELECT name FROM labels WHERE name IS NOT NULL ORDER BY 1")]


def test_one_gesture_is_one_action_and_two_tabs_leave_each_other_alone(page, daemon):
    other = page.context.browser.new_page()
    for tab in (page, other):
        tab.goto(f"{daemon.url}#group/1")
        expect(tab.locator("article")).to_have_count(7)
    other.get_by_label("Name this clip…").last.fill("half typed")
    other.get_by_role("button", name="Drop").first.hover()
    places = [card.bounding_box() for card in other.locator("article").all()]
    other.get_by_role("button", name="Drop").first.dblclick()
    expect(other.get_by_text("Dropped 1 clip")).to_be_visible()
    assert [card.bounding_box() for card in other.locator("article").all()] == places
    expect(other.get_by_label("Name this clip…").last).to_have_value("half typed")

    page.get_by_label("Name this sound…").fill("tawney owl")
    page.keyboard.press("Enter")
    page.keyboard.press("Enter")
    expect(page.get_by_text("1 that someone else had labelled")).to_be_visible()
    assert names(daemon) == ["", *["tawney owl"] * 6]
    other.get_by_role("button", name="Undo").click()
    wait_for(lambda: names(daemon) == ["tawney owl"] * 6)
    expect(other.get_by_role("button", name="Undo")).to_be_disabled()

    page.get_by_role("link", name="Teach", exact=True).click()
    expect(page.get_by_text("Some labels have not been taught yet")).to_be_visible()
    page.get_by_role("button", name="Teach now").click()
    expect(page.get_by_text("The station is now using bundle")).to_be_visible(timeout=120_000)
    page.get_by_role("button", name="Rename tawney owl").click()
    page.get_by_label("Rename or merge").fill("Tawny Owl")
    page.keyboard.press("Enter")
    wait_for(
        lambda: query(daemon.state, "SELECT count(*) FROM events WHERE shown AND decided = 'Tawny Owl'") == [(7,)], 120
    )
    assert names(daemon) == ["Tawny Owl"] * 6
    assert "tawney" not in get(f"{daemon.url}api/species")[1]


def test_a_correction_stays_and_so_does_the_page(page, daemon):
    page.goto(f"{daemon.url}#detections?species=species0")
    page.get_by_label("Correct to…").fill("species2")
    page.keyboard.press("Enter")
    expect(page.get_by_text("The model said species0")).to_be_visible()
    page.get_by_role("button", name="Confirm").click()
    page.get_by_role("button", name="Similar").click()
    for box in [page.get_by_role("checkbox").nth(n) for n in (3, 4)]:
        box.check()
    page.get_by_label("Name the selected…").fill("frog")
    page.keyboard.press("Enter")
    wait_for(lambda: names(daemon) == ["frog", "frog", "species2"])

    page.set_viewport_size({"width": 390, "height": 600})
    page.get_by_role("button", name="Similar").nth(5).scroll_into_view_if_needed()
    page.wait_for_timeout(200)
    scrolled = page.evaluate("() => scrollY")
    page.get_by_role("button", name="Similar").nth(5).click()
    wait_for(lambda: page.evaluate("() => scrollY") == 0)
    page.go_back()
    wait_for(lambda: page.evaluate("() => scrollY") == scrolled > 1000)

    page.context.set_offline(True)
    page.get_by_role("link", name="Species").click()
    expect(page.get_by_text("Check your connection").first).to_be_visible()
    page.context.set_offline(False)
    page.get_by_role("button", name="Try again").first.dispatch_event("click")
    expect(page.get_by_role("link", name="frog")).to_be_visible()


def test_validating_by_keyboard_from_another_host_behind_tls(tmp_path, inbox, start, bundle, page, spawn):
    for day in range(1, 4):
        write(inbox / f"2024050{day}_060000.wav", calls(0, 0, take=100 * day))
    daemon, port = (
        start("--watch", inbox, "--bundle", bundle, env={"BIOPROF_REVIEW_TOKEN": "one+two/three=="}).ready(),
        free_port(),
    )
    daemon.wait_for_windows(6)
    certify = "req -x509 -newkey rsa:2048 -nodes -subj /CN=station.localhost -keyout key.pem -out site.pem"
    assert spawn("openssl", *certify.split()).wait() == 0
    (tmp_path / "nginx.conf").write_text(f"""daemon off; master_process off; pid nginx.pid; events {{}} http {{
        access_log off; client_body_temp_path .; proxy_temp_path .;
        fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
        server {{ listen 127.0.0.1:{port} ssl; ssl_certificate site.pem; ssl_certificate_key key.pem;
        location /birds/ {{ proxy_pass {daemon.url}; proxy_set_header Host $http_host;
        proxy_set_header X-Forwarded-For 192.0.2.1; proxy_set_header X-Forwarded-Proto https; }} }} }}""")
    spawn("nginx", "-e", "stderr", "-p", tmp_path, "-c", "nginx.conf")
    wait_for(lambda: answers(port))
    afar, address = page.context.browser.new_page(ignore_https_errors=True), f"https://station.localhost:{port}/birds/"
    assert afar.goto(address).status == 401
    afar.goto(f"{address}?token=one+two/three==#validate?species=species0")
    expect(afar.get_by_text("Is this species0?")).to_be_visible()
    for key in "nsn":
        afar.keyboard.press(key)
    expect(afar.get_by_text("0 yes, 2 no and 1 unsure, of 6 detections")).to_be_visible()
    assert sorted(row["review"] for row in exported(daemon.state)) == ["", "", "", "dropped", "dropped", "unsure"]

    afar.get_by_label("Question").select_option("presence")
    days = {row["start"][:10] for row in exported(daemon.state) if not row["review"]}
    for done in range(len(days)):
        expect(afar.get_by_text(f"Present on {done} of 3")).to_be_visible()
        afar.keyboard.press("y")
    expect(afar.get_by_text("Every site and day has been decided")).to_be_visible()
    assert len(exported(daemon.state, "--confirmed")) == len(days)


def test_another_website_gets_nothing(tmp_path, page, daemon):
    (tmp_path / "site").mkdir()
    ((clip,),) = query(daemon.state, "SELECT name FROM clips LIMIT 1")
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path / "site")) as site:
        threading.Thread(target=site.serve_forever, daemon=True).start()
        page.goto(f"http://127.0.0.1:{site.server_port}/")
        attempts = """async ([url, clip]) => {
            const body = JSON.stringify({events: [1], label: "spam"});
            await fetch(url + "api/label", {method: "POST", mode: "no-cors", body}).catch(() => {});
            const picture = Object.assign(new Image(), {src: `${url}clips/${clip}.png`});
            const headers = {"Content-Type": "application/json"};
            const tries = [fetch(url + "api/groups"), fetch(url + "api/label", {method: "POST", body, headers})];
            return (await Promise.allSettled([...tries, picture.decode()])).map((result) => result.status);
        }"""
        assert page.evaluate(attempts, [daemon.url, clip]) == ["rejected"] * 3
        site.shutdown()
    assert query(daemon.state, "SELECT count(*) FROM labels") == [(0,)]
