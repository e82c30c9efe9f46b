"""Wiring: one run of the daemon, of --once or of a reanalysis, from its start to a clean end."""

import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from bioprof_daemon.analysis.pipeline import Pipeline, Serves
from bioprof_daemon.analysis.writer import Writer
from bioprof_daemon.config.settings import Folder, Settings
from bioprof_daemon.config.sites import current_sites
from bioprof_daemon.monitoring.metrics import Metrics
from bioprof_daemon.monitoring.source_states import SourceStates
from bioprof_daemon.outputs.stdout import Printer
from bioprof_daemon.outputs.wiring import open_outputs
from bioprof_daemon.process.health import Health
from bioprof_daemon.process.threads import Threads
from bioprof_daemon.sources.directory import Directory
from bioprof_daemon.sources.inbox import Inbox
from bioprof_daemon.sources.placing import correct_stored, source_zones
from bioprof_daemon.sources.reader import Cutter, FileVisit, Reader
from bioprof_daemon.sources.schedule import Schedule
from bioprof_daemon.store import recordings
from bioprof_daemon.store.database import Database
from bioprof_daemon.store.disk_full import if_room, waiting_for_room
from bioprof_daemon.store.janitor import Janitor
from bioprof_daemon.store.opening import prepare
from bioprof_model.errors import BioprofError

_TICK_S, _LAST_BATCHES_S = 0.05, 20


class Station:
    """What every kind of run shares: the store and what writes to it."""

    def __init__(self, settings: Settings) -> None:
        self.settings, self.db = settings, Database(settings.state_dir)
        self.threads, self.health, self.metrics = Threads(), Health(), Metrics(settings)
        self.source_states = SourceStates(self.metrics)
        self.on_hangup: Callable[[], None] = lambda: None
        self.writer: Writer
        self._running = False

    @contextmanager
    def opened(self, print_replays: bool = False) -> Iterator[None]:
        # Python's default lets a busy thread keep the others from the interpreter for 5 ms at a time.
        sys.setswitchinterval(0.0005)
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._on_stop)
        signal.signal(signal.SIGHUP, lambda *_: self.on_hangup())
        with ExitStack() as stack:
            stack.enter_context(self.db.analysing())
            waiting_for_room(lambda: prepare(self.db), self.threads, self.health)
            sites = current_sites(self.settings)
            with if_room():
                patterns = {folder.name: folder.time_pattern for folder in self.settings.watch}
                correct_stored(self.db, sites, source_zones(self.settings), patterns)
            self.writer = Writer(self.db, self.settings, sites, self.threads, self.health, self.metrics)
            printer = Printer(sys.stdout, print_replays)
            outputs = open_outputs(self.settings, self.db, self.threads, self.metrics, printer)
            self.writer.listeners = stack.enter_context(outputs)
            janitor = Janitor(self.db, self.settings)
            thread = self.threads.spawn("janitor", lambda: janitor.run(self.threads))
            try:
                yield
            finally:
                self.threads.stopping.set()
            thread.join()
            janitor.tidy()
            if self.threads.failure:
                raise self.threads.failure
        if self.threads.failure:
            raise self.threads.failure
        if printer.problem and not self.threads.was_signalled:
            raise BioprofError(f"{printer.problem}; the events are stored, and the next run prints them")

    def reader(self, cutter: Cutter | None = None) -> Reader:
        """With a thread that tells it what the writer has stored."""
        reader = Reader(self.settings, self.db, self.metrics, cutter)
        self.threads.spawn("receipts", lambda: reader.collect(self.writer.receipts))
        return reader

    @contextmanager
    def analysing(self, serving: Serves, live_sources: int = 0) -> Iterator[tuple[Inbox, Schedule]]:
        """Yields the ways in, for live audio and for files. At the end, what is already in the encoder is stored."""
        inbox = Inbox(2 * serving.scorer.runtime.batch_size, live_sources)
        pipeline = Pipeline(inbox, serving, self.writer, self.threads, self.health, self.metrics, live=live_sources > 0)
        self.now_running()
        yield inbox, Schedule(self.reader(), inbox, self.threads, self.health)
        self.threads.stopping.set()
        inbox.refuse_files()
        inbox.close()
        deadline = time.monotonic() + _LAST_BATCHES_S
        while pipeline.thread.is_alive() and not self.threads.failure:
            pipeline.thread.join(_TICK_S)
            if time.monotonic() > deadline:
                raise BioprofError("the last batch didn't finish; its audio will be read again at the next start")

    def now_running(self) -> None:
        """From here on a signal asks for a clean end. Before, there is nothing to finish."""
        self._running = True

    def directories(self, schedule: Callable[[FileVisit, tuple[float, ...]], None]) -> list[Directory]:
        shared = self.settings, schedule, self.threads, self.health, self.source_states

        def open_folder(folder: Folder) -> Directory:
            directory = Directory(folder, recordings.settled_files(self.db, folder.name, str(folder.channel)), *shared)
            self.metrics.backlog.labels(folder.name).set_function(lambda: directory.backlog)
            return directory

        return list(map(open_folder, self.settings.watch))

    def wait_until(self, is_done: Callable[[], bool]) -> bool:
        """False if told to stop first."""
        while not is_done():
            if self.threads.stopping.wait(_TICK_S):
                return False
        return True

    def _on_stop(self, *_: object) -> None:
        if not self._running:
            raise SystemExit(0)
        self.threads.was_signalled = True
        threading.Thread(target=self.threads.stopping.set).start()  # the interrupted code may hold the event's lock
