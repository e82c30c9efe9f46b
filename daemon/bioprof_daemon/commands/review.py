"""bioprof review and bioprof teach."""

import signal
from argparse import Namespace
from contextlib import suppress
from typing import Any

from bioprof_daemon.bundles import as_served
from bioprof_daemon.health import Health
from bioprof_daemon.review import lessons
from bioprof_daemon.settings import Settings
from bioprof_daemon.store.opening import existing
from bioprof_daemon.terminal import harmless


def review(settings: Settings, _options: Namespace) -> None:
    from bioprof_daemon.web import listen, serve

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with existing(settings.state_dir) as db, listen(settings) as listener, suppress(KeyboardInterrupt):
        url = serve(listener, as_served(settings, db), db, health := Health(), None)
        print(f"The review page is at {url}", flush=True)
        while not health.stopping.wait(0.5):
            pass


def teach(settings: Settings, options: Namespace) -> None:
    with existing(settings.state_dir) as db:
        if options.roll_back:
            print(lessons.roll_back(as_served(settings, db), db))
            return
        results = lessons.give_lesson(as_served(settings, db), db)
    rows: list[dict[str, Any]] = [
        *results["classes"],
        {"label": "unknown sounds rejected", "new": "", **results["unknown"]},
    ]
    print(f"{'Held-out accuracy':<32} new clips  before   after")
    for row in rows:
        print(f"{harmless(row['label']):<32} {row['new']:>9} {row['before']:>7.0%} {row['after']:>7.0%}")
    if results["too_few"]:
        print(harmless(f"Left out until they have more clips: {', '.join(results['too_few'])}"))
    print(f"Bundle {results['bundle']} is served from now on; `bioprof teach --roll-back` undoes that.")
