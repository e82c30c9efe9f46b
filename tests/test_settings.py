import re
import tomllib

import pytest

from bioprof_daemon.config.settings import Settings
from bioprof_model import UsageError
from bioprof_model.support.config import load
from support import ROOT, run


def settings(tmp_path, text, **flags):
    (tmp_path / "s.toml").write_text(text, newline="")
    return load(Settings, tmp_path / "s.toml", flags)


def test_flags_go_over_variables_over_the_file(tmp_path, monkeypatch):
    monkeypatch.setenv("BIOPROF_HOP_S", "2")
    monkeypatch.setenv("BIOPROF_METRICS_PORT", "2")
    monkeypatch.setenv("BIOPROF_WATCH", "/a b")
    chosen = settings(tmp_path, "\ufeffhop_s = 1\r\nmetrics_port = 1\r\nsettle_s = 1\r\n", metrics_port=3)
    assert (chosen.metrics_port, chosen.hop_s, chosen.settle_s, str(chosen.watch[0].path)) == (3, 2, 1, "/a b")


def test_the_shipped_file_shows_every_setting_and_true_defaults(tmp_path):
    text = re.sub(r"(?m)^# (\w+ = )", r"\1", (ROOT / "settings.toml").read_text().partition("# [[watch]]")[0])
    assert tomllib.loads(text).keys() == Settings.model_fields.keys()
    assert settings(tmp_path, text).mqtt
    assert dict(settings(tmp_path, re.sub(r"\(example\)\.\n.*", "", text))) == dict(settings(tmp_path, ""))


def test_sources_get_their_own_names_and_the_general_values(tmp_path):
    text = """timezone = "UTC-5"
              watch = ["/a/card", "/b/card", "/b/card/", {path = "/c", channel = 2, timezone = "Asia/Tokyo"}]
              stream = "rtsp://me:secret@camera:8554/x?password=secret" """
    assert [(source.name, source.channel, source.timezone) for source in settings(tmp_path, text).sources] == [
        *[("card", "mix", "UTC-5"), ("card-2", "mix", "UTC-5"), ("c", 2, "Asia/Tokyo")],
        ("stream:camera:8554", "mix", "UTC-5"),
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("metrics_prot = 1", "`metrics_prot`.*did you mean `metrics_port`"),
        ("[[watch]]\npath = '/a'\nhop_s = 4", "`hop_s`"),
        ("hop_s = 9", "`hop_s`"),
        ("timezone = 'Mars'", "`timezone`.*Europe/Berlin"),
        ('watch = ["C:\\temp"]', "single quotes"),
        ("channel = “each”", "line 1"),
        ("stream = ['rtsp://me:sec/ret@camera']", "percent-encoding"),
    ],
)
def test_a_wrong_setting_is_named(tmp_path, text, cause):
    with pytest.raises(UsageError, match=cause) as caught:
        settings(tmp_path, text)
    assert "sec/ret" not in str(caught.value)


def test_a_misspelt_variable_ends_the_daemon_with_one_line(monkeypatch, inbox):
    monkeypatch.setenv("BIOPROF_BUNDEL", "x")
    (line,) = run("bioprof-daemon", "--watch", inbox, status=2).stderr.splitlines()
    assert "BIOPROF_BUNDEL" in line
