"""bioprof backup."""

from argparse import Namespace

from bioprof_daemon.config.settings import Settings
from bioprof_daemon.store.backup import back_up
from bioprof_daemon.store.opening import existing
from bioprof_model.errors import UsageError


def run(settings: Settings, options: Namespace) -> None:
    if not (folder := options.folder or options.out):
        raise UsageError("say where the backup goes: `bioprof backup FOLDER`")
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UsageError(f"{folder} isn't an empty folder; give a new one, so that no earlier backup is replaced")
    for taken in (settings.state_dir, *(source.path for source in settings.watch)):
        if folder.resolve().is_relative_to(taken.resolve()):
            raise UsageError(f"{folder} is inside {taken}; choose a place of its own, best on another disk")
    with existing(settings.state_dir) as db:
        back_up(db, folder.resolve())
    print(f"The backup is in {folder}. To restore it, stop the daemon and copy its contents into {settings.state_dir}.")
