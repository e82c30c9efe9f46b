"""Which model a station should serve, and what that expects of each recording."""

from contextlib import suppress
from dataclasses import replace
from datetime import UTC, date, datetime
from functools import lru_cache
from pathlib import Path
from typing import Any

import structlog

from bioprof_daemon.config.settings import Settings
from bioprof_daemon.config.sites import current_sites
from bioprof_daemon.records import Recording, short_hash
from bioprof_daemon.store import lessons
from bioprof_daemon.store.database import Database
from bioprof_model import decision
from bioprof_model.bundle import STARTER, Bundle, located
from bioprof_model.encoders import may_name_species
from bioprof_model.errors import BioprofError, UsageError
from bioprof_model.model import Model, untrained_id
from bioprof_model.species.expected import Expected, Place, parse_place

_parse_place = lru_cache(4096)(parse_place)


def base_folder(settings: Settings) -> Path | None:
    """The bundle that was asked for, else the trainer's, else the starter; but BirdNET's species need none."""
    if settings.bundle:
        return settings.bundle if isinstance(settings.bundle, Path) else None
    trained = settings.state_dir / "bundle"
    if located(trained).exists():
        return trained
    return None if settings.names_species or may_name_species(settings.encoder) else STARTER


def base_bundle(settings: Settings) -> tuple[Bundle | None, str]:
    """With the id under which its lessons are kept."""
    bundle = Bundle.load(folder) if (folder := base_folder(settings)) else None
    return bundle, bundle.id if bundle else untrained_id(settings.encoder)


def current_model(settings: Settings, db: Database | None) -> Model:
    """The base bundle, or what it has been taught to be. Retraining the base starts afresh."""
    bundle, base_id = base_bundle(settings)
    model = model_with((_taught(db, base_id) if db else None) or bundle, settings)
    chosen = (db.fact("thresholds") or {}).get(base_id, {}) if db else {}
    chosen = {
        name: score for name, score in chosen.items() if model.classes_called(name) or model.species_called(name) >= 0
    }
    return replace(model, thresholds=chosen | dict(model.thresholds)) if chosen else model


def model_with(bundle: Bundle | None, settings: Settings) -> Model:
    """The coordinates in sites.csv ask for species only where no bundle of the user's, nor the starter, is served."""
    has_sites = not base_folder(settings) and bool(current_sites(settings).places)
    placeless = [source.name for source in settings.sources if source.name not in settings.places]
    if not bundle and placeless and settings.places and not (settings.at or settings.species or has_sites):
        raise UsageError(f"the source '{placeless[0]}' has no place; give it an `at`, or set `at` for all sources")
    options = {name: getattr(settings, name) for name in ("species", "language", "min_score", "thresholds")}
    return Model.open(bundle, settings.encoder, has_place=bool(settings.at or settings.places or has_sites), **options)


def _taught(db: Database, base_id: str) -> Bundle | None:
    """The latest lesson's bundle that is sound."""
    for lesson in lessons.active(db, base_id):
        try:
            return Bundle.load(lessons.folder(db, lesson["bundle"]))
        except BioprofError as error:
            cure = "`bioprof teach` makes it again from the labels"
            structlog.get_logger().warning(
                f"a taught bundle is damaged, so the one before it is used; {cure}", reason=str(error)
            )
    return None


def expected_in(recording: Recording, model: Model, settings: Settings) -> Expected | None:
    """The species of its place and week, or of the whole year if its time is only a guess."""
    if not model.ranges:
        return None
    place, day = when_and_where(recording, settings)
    if not (expected := model.expected(place, day)) and not model.bundle:
        raise UsageError(f"the source '{recording.source}' has no place; give --at LAT,LON")
    return expected


def when_and_where(recording: Recording, settings: Settings) -> tuple[Place | None, date | None]:
    is_dated = recording.time_source != "mtime" and recording.time_flag != "impossible"
    day = datetime.fromtimestamp(recording.start + recording.utc_offset_s, UTC).date() if is_dated else None
    if written := recording.site_place or recording.own_place or recording.given_place:
        return _parse_place(written), day
    return settings.places.get(recording.source, settings.at) or _first_site(settings), day


def _first_site(settings: Settings) -> Place | None:
    """The best guess for a recording that sites.csv doesn't list, if that file alone asks for species."""
    with suppress(UsageError):
        return None if base_folder(settings) else next(iter(current_sites(settings).places), None)
    return None


def fingerprint(model: Model, expected: Expected | None) -> str:
    """Covers all that decides a recording's events, besides what was heard."""
    settings = model.min_score, sorted(model.thresholds.items()), model.names and model.names.language
    return short_hash(decision.VERSION, model.id, model.encoder.id, *settings, expected and expected.id)


def remembered(settings: Settings, model: Model) -> dict[str, Any]:
    """What `as_served` needs, as JSON."""
    file, from_file = settings.origin
    paths = {"base": settings.bundle, "species": settings.species, "sites": settings.sites}
    return {name: path and str(path) for name, path in paths.items()} | {
        "encoder": settings.encoder,
        "at": settings.at,
        "places": settings.places,
        "site_files": [str(path) for path in settings.site_files if path.parent != settings.state_dir],
        "language": model.names and model.names.language,
        "min_score": settings.min_score,
        "thresholds": settings.thresholds,
        "file": file,
        "from_file": sorted(from_file),
    }


def as_served(settings: Settings, db: Database) -> Settings:
    """`settings`, with the model that the daemon last served wherever they give none.

    A setting that the daemon read from this same file, and that has since been removed from it, stays removed.
    """
    served: dict[str, Any] = db.fact("serving") or {}
    is_same_file, given = served.get("file") == settings.origin[0], settings.model_fields_set
    removed = served.get("from_file", []) if is_same_file else []
    base, at, species = served.get("base"), served.get("at"), served.get("species")
    earlier = {name: served.get(name) for name in ("encoder", "language", "min_score")} | {
        "bundle": base if base in (None, "none") else Path(base),
        "thresholds": served.get("thresholds", {}),
        "at": at and Place(*at),
        "species": species and Path(species),
        "sites": Path(served["sites"]) if served.get("sites") else None,
    }
    listed = {source.name for source in settings.sources} if is_same_file else set()
    places = {name: Place(*place) for name, place in served.get("places", {}).items() if name not in listed}
    wanted = Bundle.load(settings.bundle).encoder.partition(":")[0] if isinstance(settings.bundle, Path) else ""
    is_unfit = not wanted and settings.names_species and not may_name_species(served.get("encoder"))
    if is_unfit or not str(earlier["encoder"]).startswith(wanted):
        earlier["encoder"] = None
    if "bundle" in given - settings.origin[1]:
        earlier["thresholds"] = {}  # they may name classes that this bundle lacks
    if (given & {"at", "species"}) - (settings.origin[1] & set(removed)) or (wanted and not may_name_species(wanted)):
        earlier["at"], earlier["species"], places = None, None, {}  # a new place or list takes the place of both
    inherited = {name: value for name, value in earlier.items() if name not in given and name not in removed}
    return settings.model_copy(update=inherited).with_places(places, list(map(Path, served.get("site_files", []))))
