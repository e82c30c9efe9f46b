"""Where settings come from: flags, over BIOPROF_* variables, over settings.toml, over defaults.

The trainer reads only the state folder, so that it writes the bundle where the daemon will look.
"""

import difflib
import os
import tomllib
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import BeforeValidator, Field, PrivateAttr, ValidationError
from pydantic_settings import BaseSettings, EnvSettingsSource, SettingsConfigDict, SettingsError

from bioprof_model.errors import UsageError
from bioprof_model.support.files import as_file_name, default_state_dir

_SEARCHED = (Path("settings.toml"), Path("/etc/bioprof/settings.toml"))
_MAX_BYTES = 1 << 20
_OTHER_VARIABLES = ("BIOPROF_BIRDNET_URL", "BIOPROF_CACHE_DIR", "BIOPROF_TEST_")


def user_path(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    if not value.strip() or any(character < " " for character in value):
        raise ValueError("it is empty or holds a control character; write a path with backslashes in 'single quotes'")
    return Path(os.path.abspath(os.path.expanduser(as_file_name(value))))  # noqa: PTH100, PTH111 (pathlib keeps .., rejects ~x)


UserPath = Annotated[Path, BeforeValidator(user_path)]


class SharedSettings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="BIOPROF_", env_ignore_empty=True, extra="ignore")

    state_dir: UserPath = Field(default_factory=default_state_dir)

    _file: Path | None = PrivateAttr(None)
    _from_file: frozenset[str] = PrivateAttr(frozenset())

    @property
    def origin(self) -> tuple[str | None, frozenset[str]]:
        """The settings file that was read, and the settings whose values came from it."""
        return str(self._file.resolve()) if self._file else None, self._from_file


Model = TypeVar("Model", bound=SharedSettings)


def shared_settings(config: Path | None, state_dir: Path | None) -> SharedSettings:
    return load(SharedSettings, config, {"state_dir": state_dir} if state_dir else {})


def load(model: type[Model], config: Path | None, flags: dict[str, Any]) -> Model:
    file = config or next((path for path in _SEARCHED if path.is_file()), None)
    values = read_toml(file, "check --config") if file else {}
    origins = {name: f"`{name}` in {file}" for name in values}
    try:
        variables = EnvSettingsSource(model)()
    except SettingsError as error:
        raise UsageError(f"{error}; give a list as JSON") from error
    if model.model_config["extra"] == "forbid":
        stray = [name for name in os.environ if name.startswith("BIOPROF_") and not name.startswith(_OTHER_VARIABLES)]
        variables |= {key: "" for name in stray if (key := name[8:].lower()) not in model.model_fields}
    origins |= {name: f"BIOPROF_{name.upper()}" for name in variables}
    origins |= {name: f"--{name.replace('_', '-')}" for name in flags}
    try:
        settings = model(**values | variables | flags)
    except ValidationError as error:
        raise UsageError(_explain(model, error, origins)) from None
    settings._file, settings._from_file = file, frozenset(values.keys() - variables.keys() - flags.keys())
    return settings


def read_toml(file: Path, cure_if_unread: str) -> dict[str, Any]:
    try:
        if file.stat().st_size > _MAX_BYTES:
            raise UsageError(f"{file} is larger than 1 MB; is it the right file?")
        values = tomllib.loads(file.read_text("utf-8-sig"))
    except OSError as error:
        raise UsageError(f"{file} can't be read ({error.strerror}); {cure_if_unread}") from error
    except UnicodeDecodeError as error:
        raise UsageError(f"{file} is not UTF-8 text; save it as UTF-8") from error
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{file} is not valid TOML: {error}; text needs straight quotes, numbers a point") from error
    if hidden := [name for name in values if name.startswith("_")]:  # these would be options to pydantic-settings
        raise UsageError(f"`{hidden[0]}` in {file} is not a setting; remove it")
    return values


def _explain(model: type[SharedSettings], error: ValidationError, origins: dict[str, str]) -> str:
    """Names the setting but never its value, which may be a password."""
    problem = error.errors()[0]
    names = [part for part in problem["loc"] if isinstance(part, str)]
    message = problem["msg"].removeprefix("Value error, ")
    if not names:
        return message
    where = origins.get(names[0], f"`{names[0]}`")
    if problem["type"] != "extra_forbidden":
        inner = f" (`{names[1]}`)" if names[1:] and names[1].isidentifier() else ""
        return f"{where}{inner} is wrong: {message}"
    if names[1:]:
        return f"{where} has no setting `{names[-1]}`; correct it, or move it above the first [[table]]"
    close = difflib.get_close_matches(names[0].lower(), model.model_fields, 1)
    return f"{where} is not a setting; " + (f"did you mean `{close[0]}`?" if close else "see settings.toml")
