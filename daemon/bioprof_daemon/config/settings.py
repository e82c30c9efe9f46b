"""The daemon's settings. settings.toml explains each one."""

import json
import re
import socket
from collections import Counter
from datetime import timedelta, timezone, tzinfo
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit
from zoneinfo import ZoneInfo

import tzlocal
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PrivateAttr,
    SecretStr,
    model_validator,
)
from pydantic_settings import NoDecode, SettingsConfigDict

from bioprof_model.audio.windows import parse_channel
from bioprof_model.species.expected import Place, parse_place
from bioprof_model.support.config import SharedSettings, UserPath, user_path
from bioprof_model.support.files import printable


def zone(name: str | None) -> tzinfo:
    """An IANA zone, a fixed offset such as `UTC-5` or `+05:30`, or else this machine's zone."""
    if name is None:
        return tzlocal.get_localzone()
    if match := re.fullmatch(r"(?:UTC|GMT)?\s*([+-])(\d\d?)(?::?([0-5]\d))?", name, re.IGNORECASE):
        return timezone(int(f"{match[1]}1") * timedelta(hours=int(match[2]), minutes=int(match[3] or 0)))
    try:
        return ZoneInfo("UTC" if name.upper() in ("UTC", "Z") else name)
    except (KeyError, ValueError, OSError):
        raise ValueError("use a zone such as Europe/Berlin, or a fixed offset such as UTC-5") from None


def _valid_zone(name: str) -> str:
    zone(name.strip())
    return name.strip()


def _valid_pattern(pattern: str) -> str:
    codes = re.findall(r"%(.?)", pattern)
    counts = [sum(map(codes.count, own)) for own in ("Yy", "mbB", "d", "HI", *"MSfpz")]
    if min(counts[:4]) < 1 or max(counts) > 1 or sum(counts) < len(codes):
        raise ValueError(
            "give the year, month, day and hour once each, as in %d%m%y_%H%M%S; also %Y %b %I %p %f and %z"
        )
    return pattern.strip()


def _url(*schemes: str) -> AfterValidator:
    def check(url: SecretStr) -> SecretStr:
        try:
            parts = urlsplit(url.get_secret_value())
            # An @ after the host means that a / ? or # in the password cut it short, and part of it is now the host.
            if parts.scheme in schemes and parts.hostname and parts.port != 0 and "@" not in "".join(parts[2:]):
                return url
        except ValueError:
            pass
        raise ValueError(f"use {' or '.join(schemes)}://[user:password@]host[:port], percent-encoding any @ / ? or #")

    return AfterValidator(check)


def _listed(field: str | None = None) -> BeforeValidator:
    """Accept one item, a list, or a list as JSON; and for a source, its bare `field` in place of a table."""

    def convert(value: Any) -> Any:
        items = json.loads(value) if isinstance(value, str) and value.startswith("[") else value
        items = items if isinstance(items, list) else [items]
        return [{field: item} if field and not isinstance(item, dict) else item for item in items]

    return BeforeValidator(convert)


def _by_name(value: Any) -> Any:
    """Accept a table, the same as JSON, or NAME=VALUE once or in a list."""
    if isinstance(value, str):
        value = json.loads(value) if value.startswith(("{", "[")) else [value]
    if isinstance(value, list) and not all("=" in str(item) for item in value):
        raise ValueError('write each as NAME=SCORE, such as "Tawny Owl=0.6"')
    return dict(printable(item).rsplit("=", 1) for item in value) if isinstance(value, list) else value


def _is_none(value: object) -> bool:
    return str(value).strip().lower() == "none"


def _bundle(value: object) -> object:
    return "none" if _is_none(value) else user_path(value)


ChannelSetting = Annotated[Literal["mix", "each"] | int, BeforeValidator(parse_channel)]
Name = Annotated[str, AfterValidator(lambda text: " ".join(text.split()))]
Zone = Annotated[str, AfterValidator(_valid_zone)]
TimePattern = Annotated[str, AfterValidator(_valid_pattern)]
Seconds = Annotated[float, Field(ge=0, le=366 * 86400)]
At = Annotated[Place | None, NoDecode, BeforeValidator(lambda value: None if _is_none(value) else parse_place(value))]
Score = Annotated[float, Field(gt=0, lt=1)]
Megabytes = Annotated[float, Field(ge=0, le=1e9)]


class Source(BaseModel):
    model_config = ConfigDict(extra="forbid")

    name: Name = Field(default="", max_length=100)
    channel: ChannelSetting = "mix"
    timezone: Zone | None = None
    at: At = None

    @property
    def default_name(self) -> str:
        raise NotImplementedError


class Folder(Source):
    path: UserPath
    time_pattern: TimePattern | None = None

    @property
    def default_name(self) -> str:
        return printable(self.path.resolve().name) or "root"


class Microphone(Source):
    device: Name = ""
    """Part of its name; nothing for the default input."""

    @property
    def default_name(self) -> str:
        return f"mic:{self.device or 'default'}"


class Stream(Source):
    url: Annotated[SecretStr, _url("rtsp", "rtsps", "http", "https")]
    ca_file: UserPath | None = None
    verify: bool = True

    @property
    def default_name(self) -> str:
        """Without the path and query, where some cameras take their password."""
        return f"stream:{urlsplit(self.url.get_secret_value()).netloc.rpartition('@')[2]}"


class Settings(SharedSettings):
    model_config = SettingsConfigDict(extra="forbid")

    watch: Annotated[list[Folder], NoDecode, _listed("path")] = Field(default_factory=list)
    mic: Annotated[list[Microphone], NoDecode, _listed("device")] = Field(default_factory=list)
    stream: Annotated[list[Stream], NoDecode, _listed("url")] = Field(default_factory=list)
    ca_file: UserPath | None = None
    channel: ChannelSetting = "mix"
    timezone: Zone | None = None
    time_pattern: TimePattern | None = None
    hop_s: float = Field(8, ge=1, le=8)
    settle_s: Seconds = 2
    unfinished_s: Seconds = 20
    fresh_s: Seconds = 3600

    at: At = None
    sites: UserPath | None = None
    species: UserPath | None = None
    language: Name | None = None
    min_score: Score | None = None
    thresholds: Annotated[dict[Name, Score], NoDecode, BeforeValidator(_by_name)] = Field(default_factory=dict)
    bundle: Annotated[Literal["none"] | Path, BeforeValidator(_bundle)] | None = None
    encoder: str | None = None
    device: Literal["auto", "cpu", "cuda"] = "auto"
    precision: Literal["auto", "float32"] = "auto"

    host: str = "127.0.0.1"
    metrics_port: int = Field(9750, ge=0, le=65535)
    review_token: SecretStr | None = Field(None, min_length=12)
    stall_s: float = Field(120, ge=1, le=86400)

    station: Name = Field(default_factory=socket.gethostname, min_length=1)
    alert_cooldown_s: Seconds = 900
    mqtt: Annotated[SecretStr, _url("mqtt", "mqtts")] | None = None
    notify: Annotated[list[SecretStr], NoDecode, _listed()] = Field(default_factory=list)
    notify_species: Annotated[list[Name], NoDecode, _listed()] = Field(default_factory=list)
    notify_first_of_year: bool = False

    embeddings_mb: Megabytes | None = None
    clips_mb: Megabytes = 1000
    min_free_mb: Megabytes = 500
    save_speech: bool = False

    _earlier_site_files: list[Path] = PrivateAttr(default_factory=list)
    _earlier_places: dict[str, Place] = PrivateAttr(default_factory=dict)

    @property
    def sources(self) -> list[Source]:
        return [*self.watch, *self.mic, *self.stream]

    @property
    def places(self) -> dict[str, Place]:
        """Of the sources that have one of their own, by name."""
        return self._earlier_places | {source.name: source.at for source in self.sources if source.at}

    @property
    def names_species(self) -> bool:
        return bool(self.at or self.places or self.species)

    @property
    def site_files(self) -> list[Path]:
        """Where sites.csv is looked for, unless `sites` names it."""
        folders = [self.state_dir, *(folder.path for folder in self.watch)]
        return list(dict.fromkeys([*(folder / "sites.csv" for folder in folders), *self._earlier_site_files]))

    def with_places(self, places: dict[str, Place], site_files: list[Path]) -> Self:
        """For sources that these settings don't have."""
        copy = self.model_copy()
        copy._earlier_places, copy._earlier_site_files = places, site_files
        return copy

    @model_validator(mode="after")
    def _complete_sources(self) -> Self:
        """Give each source a name of its own, and the general value of whatever it doesn't set."""
        self.watch = list({folder.path.resolve(): folder for folder in self.watch}.values())
        taken = Counter(source.name for source in self.sources if source.name)
        if repeated := [name for name, count in taken.items() if count > 1]:
            raise ValueError(f"two sources are called '{repeated[0]}'; give each its own `name`")
        for source in self.sources:
            for setting in {"channel", "timezone", "time_pattern", "ca_file"} & type(
                source
            ).model_fields.keys() - source.model_fields_set:
                setattr(source, setting, getattr(self, setting))
                source.model_fields_set.discard(setting)
            number = 1
            while not source.name:
                name = source.default_name + (f"-{number}" if number > 1 else "")
                source.name, number = "" if taken[name] else name, number + 1
                taken[name] += 1
        return self
