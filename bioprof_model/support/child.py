"""Calling a function in another process, which may crash or hang without harm to this one.

Requests and answers are pickles on the child's standard input and output, so no password is on its command line.
"""

import fcntl
import io
import os
import pickle
import queue
import select
import subprocess
import sys
import threading
from collections.abc import Callable, Generator
from contextlib import suppress
from importlib import import_module
from typing import IO, Any

from bioprof_model.errors import BioprofError

IDLE_S = 300
"""A child ends itself after this long without work."""
_PIPE_BYTES = 1 << 20

Send = Callable[[Any], None]


class ChildEndedError(Exception):
    """The child was killed, or crashed."""


class ChildFaultError(Exception):
    """The function raised an error that users aren't meant to read. The message has its type and its text."""


class Child:
    """It ends when this process does. What it prints is thrown away, because a library may quote a password."""

    def __init__(self, function: Callable[..., Any]) -> None:
        """The child calls `function` with a `Send` and then the arguments of `call`."""
        self._process = subprocess.Popen(
            (sys.executable, "-P", "-m", __name__, function.__module__, function.__name__),
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
            start_new_session=True,  # so Ctrl-C reaches only the parent, which ends the child in good order
        )
        pipes: Any = self._process.stdin, self._process.stdout
        # With nothing read ahead, `select` tells whether an answer is waiting.
        self._requests, self._answers = io.BufferedWriter(pipes[0]), io.BufferedReader(pipes[1], 1)

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def call(self, *arguments: Any, poll_s: float | None = None) -> Generator[Any, None, Any]:
        """Yield what the function sends, and None after each `poll_s` of silence. Return or raise as it does."""
        try:
            _write(self._requests, arguments)
            while True:
                is_waiting = poll_s is None or select.select([self._answers], [], [], poll_s)[0]
                kind, value = pickle.load(self._answers) if is_waiting else ("sent", None)
                if kind != "sent":
                    break
                yield value
        except BaseException as error:  # also when the caller stops listening
            self.end()
            if isinstance(error, EOFError | BrokenPipeError | pickle.UnpicklingError):
                raise ChildEndedError from error
            raise
        if isinstance(value, Exception):
            raise value
        if kind == "fault":
            raise ChildFaultError(value)
        return value

    def end(self) -> None:
        self._process.kill()
        self._process.wait()
        self._answers.close()
        with suppress(BrokenPipeError):
            self._requests.close()


def _write(pipe: IO[bytes], message: object) -> None:
    pickle.dump(message, pipe, pickle.HIGHEST_PROTOCOL)
    pipe.flush()


def _serve(function: Callable[..., Any], answers: IO[bytes]) -> None:
    requests: queue.SimpleQueue[tuple[Any, ...]] = queue.SimpleQueue()

    def read_requests() -> None:
        try:
            while True:
                requests.put(pickle.load(sys.stdin.buffer))
        finally:
            os._exit(0)  # the parent has gone, and the function may be stuck in a device

    threading.Thread(target=read_requests, daemon=True).start()
    while True:
        arguments = requests.get(timeout=IDLE_S)
        try:
            outcome = "returned", function(lambda value: _write(answers, ("sent", value)), *arguments)
        except (BioprofError, OSError) as error:
            outcome = "raised", error
        except Exception as error:
            outcome = "fault", f"{type(error).__name__}: {error}"
        _write(answers, outcome)


if __name__ == "__main__":
    try:
        with os.fdopen(os.dup(1), "wb") as own_pipe:
            os.dup2(2, 1)
            with suppress(OSError, AttributeError):  # only Linux has this, and within a quota
                fcntl.fcntl(own_pipe, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
            _serve(getattr(import_module(sys.argv[1]), sys.argv[2]), own_pipe)
    finally:
        os._exit(0)  # closing a device that has gone can hang
