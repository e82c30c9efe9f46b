"""Finding model weights, in a folder or on the hub."""

import hashlib
import logging
import os
import re
from contextlib import suppress
from pathlib import Path

from bioprof_model.errors import BioprofError
from bioprof_model.support.files import cache_dir, replacing

FILES = ("config.json", "model.safetensors")


def locate(kind: str, location: str, revision: str | None) -> Path:
    """The folder that holds `FILES`. The hub is asked only for what isn't here yet."""
    folder = Path(location).expanduser()
    if folder.is_dir():
        for name in FILES:
            if not (folder / name).is_file():
                raise BioprofError(f"{folder} has no {name}; an encoder folder holds {' and '.join(FILES)}")
        return folder
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", location):
        raise BioprofError(f"the encoder folder {location} doesn't exist; say where it is with --encoder {kind}:FOLDER")

    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from huggingface_hub import try_to_load_from_cache

    cached = [try_to_load_from_cache(location, name, revision=revision) for name in FILES]
    if all(isinstance(path, str) for path in cached):
        return Path(str(cached[0])).parent
    from huggingface_hub import hf_hub_download

    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)  # it would report each retry

    try:
        paths = [hf_hub_download(location, name, revision=revision) for name in FILES]
    except Exception as error:  # the client raises its HTTP library's errors as well as its own
        raise BioprofError(
            f"can't get {location} from huggingface.co ({type(error).__name__}); check the name and the network, "
            f"or copy its {' and '.join(FILES)} into a folder and pass --encoder {kind}:FOLDER, "
            "or train with another encoder (--encoder whisper, --encoder birdnet)"
        ) from error
    return Path(paths[0]).parent


def sha256(path: Path) -> str:
    """A file's hash, remembered for as long as the file is untouched."""
    stat = path.stat()
    memo = cache_dir() / "hashes" / f"{stat.st_dev}-{stat.st_ino}-{stat.st_size}-{stat.st_mtime_ns}-{stat.st_ctime_ns}"
    with suppress(FileNotFoundError):
        return memo.read_text()
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    with replacing(memo) as draft:
        draft.write_text(digest)
    return digest
