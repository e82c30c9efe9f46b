"""Finding BirdNET's files, and fetching them from its makers."""

import hashlib
import logging
import os
import re
import shutil
import tempfile
from pathlib import Path

from filelock import FileLock

from bioprof_model.errors import BioprofError
from bioprof_model.support.files import cache_dir, replacing

TERMS = (
    "BirdNET v2.4 is by the Cornell Lab of Ornithology and Chemnitz University of Technology, under CC BY-NC-SA 4.0: "
    "for non-commercial use, which includes research and education, with credit to them"
)
_URL = "https://zenodo.org/records/15050749/files/BirdNET_v2.4_tflite.zip"
_AUDIO_SHA256 = "55f3e4055b1a13bfa9a2452731d0d34f6a02d6b775a334362665892794165e4c"
_WANTED = re.compile(r"(audio|meta)-model\.tflite|labels/\w+\.txt")
_MAX_BYTES = 300_000_000

# Each file's names in the makers' download, in BirdNET-Analyzer, and in the folder of their Python package.
_AUDIO_MODELS = ("audio-model.tflite", "*V2.4_Model_FP32.tflite", "acoustic-models/v2.4/tf/model-fp32.tflite")
_RANGE_MODELS = ("meta-model.tflite", "*V2.4_MData_Model*.tflite", "../../../geo-models/v2.4/tf/model-fp32.tflite")
_LABELS = ("*V2.4_Labels*.txt", "labels.txt", "labels/*.txt", "labels/V2.4/*.txt", "../../labels/V2.4/*.txt")

_log = logging.getLogger(__name__)


def audio_model(location: str) -> Path:
    """The model in the file or folder `location`. With none, the makers' own, fetched once."""
    if location:
        path = Path(location).expanduser().absolute()
        if found := path if path.is_file() else _first(path, _AUDIO_MODELS):
            return found
        problem = "holds no audio-model.tflite" if path.is_dir() else "doesn't exist"
        raise BioprofError(f"{path} {problem}; use --encoder birdnet, which fetches BirdNET, or birdnet:FOLDER")
    own = cache_dir() / "birdnet-2.4"
    theirs = Path(os.environ.get("BIRDNET_APP_DATA", "~/.local/share/birdnet")).expanduser()
    for folder in (own, theirs):
        if (found := _first(folder, _AUDIO_MODELS)) and _first(found.parent, _RANGE_MODELS):
            return found
    own.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(own.with_name("birdnet.lock")):
        if not all(_first(own, names) for names in (_AUDIO_MODELS, _RANGE_MODELS)):
            _download(own)
    return own / _AUDIO_MODELS[0]


def range_model(audio: Path) -> Path:
    if found := _first(audio.parent, _RANGE_MODELS):
        return found
    raise BioprofError(
        f"{audio.parent} has no meta-model.tflite, which --at needs; put it there, or use --species FILE"
    )


def label_files(audio: Path) -> dict[str, Path]:
    """By language code, in lower case."""
    files = (file for pattern in _LABELS for file in sorted(audio.parent.glob(pattern)))
    return {re.sub(r"(?i).*labels_?", "", file.stem).lower() or "en_us": file for file in files}


def _first(folder: Path, patterns: tuple[str, ...]) -> Path | None:
    """Of several matches, the last by name is the latest version."""
    return next((found[-1] for pattern in patterns if (found := sorted(folder.glob(pattern)))), None)


def _download(folder: Path) -> None:
    import http.client
    import urllib.request
    import zipfile
    import zlib

    url = os.environ.get("BIOPROF_BIRDNET_URL") or _URL
    with replacing(folder) as draft, tempfile.TemporaryFile(dir=folder.parent) as file:
        try:
            with urllib.request.urlopen(url, timeout=30) as response:
                _log.info("fetching BirdNET (77 MB) from %s; this happens once. %s", url, TERMS)
                while (data := response.read(1 << 20)) and file.tell() < _MAX_BYTES:
                    file.write(data)
            with zipfile.ZipFile(file) as archive:
                for name in filter(_WANTED.fullmatch, archive.namelist()):
                    (draft / name).parent.mkdir(parents=True, exist_ok=True)
                    with archive.open(name) as member, (draft / name).open("wb") as copy:
                        shutil.copyfileobj(member, copy)
            if hashlib.sha256((draft / _AUDIO_MODELS[0]).read_bytes()).hexdigest() != _AUDIO_SHA256:
                raise ValueError("its model has the wrong checksum")
            if not _first(draft, _RANGE_MODELS) or not label_files(draft / _AUDIO_MODELS[0]):
                raise ValueError("it lacks the range model or the labels")
        except (OSError, ValueError, http.client.HTTPException, zipfile.BadZipFile, zlib.error) as error:
            raise BioprofError(
                f"can't get BirdNET from {url} ({getattr(error, 'reason', error)}); connect and try again, or unzip "
                "that file into a folder and pass --encoder birdnet:FOLDER, or leave out --at to run without species"
            ) from error
