"""The commands of docs/start.md, as they are written, but for where BirdNET comes from and which port is used."""

import csv
import os
import re
import shlex
import shutil

from support import BIN, ROOT, answers, free_port, get, run, wait_for

SECTIONS = dict(re.findall(r"(?s)## ([^\n]+).*?```sh\n(.*?)```", (ROOT / "docs/start.md").read_text()))


def follow(title, folder, spawn, birdnet):
    """Returns what the commands printed. One that serves the page must be the last."""
    port, printed = free_port(), ""
    env = os.environ | {"XDG_STATE_HOME": str(folder), "BIOPROF_ENCODER": birdnet, "BIOPROF_METRICS_PORT": str(port)}
    for line in SECTIONS[title].splitlines():
        program, *flags = (birdnet if word == "birdnet" else word for word in shlex.split(line))
        if flags[0] == "review" or (program == "bioprof-daemon" and "--once" not in flags):
            spawn(str(BIN / program), *flags, env=env)
            wait_for(lambda: answers(port) and "Chiffchaff" in get(f"http://127.0.0.1:{port}/api/species")[1])
        else:
            printed += run(program, *flags, env=env, cwd=folder).stdout
    return printed


def test_i_have_sd_cards(tmp_path, spawn, audio, birdnet):
    (tmp_path / "cards/north").mkdir(parents=True)
    shutil.copy(audio / "soundscapes/jura/S4A03895_20190522_101500.ogg", tmp_path / "cards/north")
    assert "1 files done" in follow("I have SD cards", tmp_path, spawn, birdnet)
    rows = csv.DictReader((tmp_path / "species.csv").read_text("utf-8-sig").splitlines())
    assert "Phylloscopus collybita" in {row["scientific_name"] for row in rows}
    assert "Common Chiffchaff" in (tmp_path / "survey.html").read_text()


def test_i_have_a_station(tmp_path, spawn, audio, birdnet):
    (tmp_path / "recordings").mkdir()
    shutil.copy(audio / "soundscapes/jura/S4A03895_20190522_101500.ogg", tmp_path / "recordings")
    assert "keeps up with" in follow("I have a station", tmp_path, spawn, birdnet)


def test_i_have_annotations(tmp_path, spawn, audio, birdnet):
    clips = sorted((audio / "two-sites/S2/knownS2/WEVI").iterdir())[::3]
    others = sorted((audio / "two-sites/S2/knownS2/HOSP").iterdir())[::3]
    for half, name in enumerate(("annotated", "held-out")):
        (tmp_path / name).mkdir()
        for paths, species in ((clips, "White-eyed Vireo"), (others, "Passer domesticus")):
            for path in paths[half::2]:
                shutil.copy(path, tmp_path / name)
                (tmp_path / name / f"{path.stem}.txt").write_text(f"0\t8\t{species}\n")
    printed = follow("I have annotations", tmp_path, spawn, birdnet)
    assert "White-eyed Vireo" in printed
    assert "precision" in printed.lower()
