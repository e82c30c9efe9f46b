"""Finding the recordings under a folder. Paths are bytes: pathlib would triple the cost of a rescan."""

import os
import stat as kinds
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import structlog

from bioprof_model.audio import PROPRIETARY_SUFFIXES, SUFFIXES
from bioprof_model.files import printable

_SUFFIXES = tuple(suffix.encode() for suffix in SUFFIXES | PROPRIETARY_SUFFIXES)
_SYSTEM_FOLDERS = (b"$RECYCLE.BIN", b"System Volume Information", b"lost+found", b"@eaDir", b"__MACOSX")
_MAX_REPORTED, _MAX_SUFFIXES = 1000, 30


def is_recording(path: bytes) -> bool:
    return path.lower().endswith(_SUFFIXES)


class Tree:
    def __init__(self, root: Path, excluded: Iterable[Path], progressed: Callable[[], None]) -> None:
        """The `excluded` folders are left out where they lie inside `root`."""
        self.root, self._progressed = os.fsencode(root), progressed
        self._excluded = {
            os.fsencode(path.resolve()) for path in excluded if not root.resolve().is_relative_to(path.resolve())
        }
        self.unreadable: dict[bytes, str] = {}
        """With the reason."""
        self.passed_over: dict[str, int] = {}
        """How many files of each other suffix the last whole scan met."""

    def files(self, top: bytes) -> Iterator[tuple[bytes, os.stat_result]]:
        """At or under `top`, following links."""
        parts = os.path.relpath(top, self.root).split(b"/") if top != self.root else []
        is_excluded = (os.path.realpath(top) + b"/").startswith(tuple(path + b"/" for path in self._excluded))
        stack, entered = [] if is_excluded or any(map(_is_ignored, parts)) else [top], set(self._excluded)
        others = Counter[bytes]()
        while stack:
            self._progressed()
            path = stack.pop()
            try:
                stat = os.stat(path)  # noqa: PTH116 (see above)
                if kinds.S_ISREG(stat.st_mode) and is_recording(path):
                    yield path, stat
                elif kinds.S_ISREG(stat.st_mode):
                    others[os.path.splitext(path)[1].lower()] += 1  # noqa: PTH122 (see above)
                elif kinds.S_ISDIR(stat.st_mode) and (real := os.path.realpath(path)) not in entered:
                    entered.add(real)
                    with os.scandir(path) as entries:
                        # Links are taken last, so that a folder is met under its own name first.
                        ordered = sorted(entries, key=lambda entry: not entry.is_symlink())
                    if path in self.unreadable:
                        self.unreadable = {other: why for other, why in self.unreadable.items() if other != path}
                    stack += [entry.path for entry in ordered if not _is_ignored(entry.name)]
            except FileNotFoundError:
                pass
            except OSError as error:
                if path not in self.unreadable and len(self.unreadable) < _MAX_REPORTED:
                    self.unreadable = self.unreadable | {path: f"it can't be looked into ({error.strerror})"}
                    name = printable(os.fsdecode(path))
                    structlog.get_logger().warning("can't look inside", path=name, reason=error.strerror)
        if top == self.root:
            commonest = others.most_common(_MAX_SUFFIXES)
            self.passed_over = {printable(os.fsdecode(suffix)) or "(none)": count for suffix, count in commonest}


def _is_ignored(name: bytes) -> bool:
    return name.startswith(b".") or name in _SYSTEM_FOLDERS
