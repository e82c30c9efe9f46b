"""Which bundle a station should serve."""

from pathlib import Path

from bioprof_daemon.settings import Settings
from bioprof_daemon.store.database import Database
from bioprof_model.bundle import STARTER, Bundle, located
from bioprof_model.scorer import Scorer


def base_folder(settings: Settings) -> Path:
    """The bundle that was asked for, else the trainer's, else the starter."""
    trained = settings.state_dir / "bundle"
    return settings.bundle or (trained if located(trained).exists() else STARTER)


def taught_folder(db: Database, bundle_id: str) -> Path:
    return db.state_dir / "taught" / bundle_id


def current_bundle(settings: Settings, db: Database | None) -> Bundle:
    """The base bundle, or what it has been taught to be. Retraining the base starts afresh."""
    base = Bundle.load(base_folder(settings))
    taught = db and db.value("SELECT bundle FROM lessons WHERE base = ? AND active ORDER BY id DESC", base.id)
    return Bundle.load(taught_folder(db, taught)) if db and taught else base


def open_scorer(bundle: Bundle, settings: Settings, workers: int | None = None) -> Scorer:
    return Scorer.load(
        bundle, encoder=settings.encoder, device=settings.device, precision=settings.precision, workers=workers
    )
