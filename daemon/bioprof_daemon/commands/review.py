"""bioprof review and bioprof teach."""

import signal
from argparse import Namespace
from contextlib import suppress
from typing import Any

from bioprof_daemon.analysis.model_choice import as_served
from bioprof_daemon.config.settings import Settings
from bioprof_daemon.process.health import Health
from bioprof_daemon.process.terminal import harmless
from bioprof_daemon.process.threads import Threads
from bioprof_daemon.review import lessons
from bioprof_daemon.store.opening import existing
from bioprof_daemon.upkeep import catch_up
from bioprof_model.errors import BioprofError


def review(settings: Settings, _options: Namespace) -> None:
    from bioprof_daemon.review.server import listen, serve

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with existing(settings.state_dir) as db, listen(settings) as listener, suppress(KeyboardInterrupt):
        url = serve(listener, settings := as_served(settings, db), db, threads := Threads(), health := Health(), None)
        print(f"The review page is at {url}", flush=True)
        while not threads.stopping.wait(0.5):
            try:
                catch_up(db, settings)
                health.trouble = None
            except BioprofError as error:
                health.trouble = str(error)
                threads.stopping.wait(2)


def teach(settings: Settings, options: Namespace) -> None:
    with existing(settings.state_dir) as db:
        settings = as_served(settings, db)
        if options.roll_back:
            print(lessons.roll_back(settings, db))
        else:
            _show(lessons.give_lesson(settings, db, options.force))
        if (count := catch_up(db, settings)) is None:
            print("The daemon decides the stored recordings again by itself.")
        else:
            print(f"{count} stored recordings were decided again.")


def _show(results: dict[str, Any]) -> None:
    rows = [*results["classes"], {"label": "unknown sounds rejected", "new": "", "rejected": "", **results["unknown"]}]
    print(f"{'Held-out accuracy':<32} new clips  rejected  before   after")
    for row in rows:
        change = "".join("       -" if row[when] is None else f"{row[when]:>8.0%}" for when in ("before", "after"))
        change = "  can't tell yet" if row["after"] is None else change
        print(f"{harmless(row['label']):<32} {row['new']:>9} {row['rejected']:>9}{change}")
    if results["too_few"]:
        print(harmless(f"Left out until they have more clips: {', '.join(results['too_few'])}"))
    if results["harmed"]:
        print(harmless(f"This lesson harms {', '.join(results['harmed'])}."))
    print(f"Bundle {results['bundle']} is served from now on; `bioprof teach --roll-back` undoes that.")
