"""Starting the daemon's threads, and telling them to stop."""

import threading
from collections.abc import Callable


class Threads:
    def __init__(self) -> None:
        self.stopping = threading.Event()
        self.was_signalled = False
        """Whether it was a signal that asked them to stop, and not the end of the work."""
        self.failure: BaseException | None = None

    def spawn(self, name: str, work: Callable[[], object]) -> threading.Thread:
        """Start a thread whose failure ends the daemon, which must not go on without it."""

        def run() -> None:
            try:
                work()
            except BaseException as error:
                self.failure = self.failure or error
                self.stopping.set()

        thread = threading.Thread(target=run, name=name, daemon=True)
        thread.start()
        return thread
