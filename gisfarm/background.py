"""Runs a call beside the main thread, while that waits for a command or a server."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Generic, TypeVar

_Result = TypeVar("_Result")


class Background(Generic[_Result]):
    """Unlike the threads of concurrent.futures, this one does not delay an exit by Ctrl-C."""

    def __init__(self, call: Callable[[], _Result]) -> None:
        self._error: BaseException | None = None
        self._thread = threading.Thread(target=self._run, args=(call,), daemon=True)
        self._thread.start()

    def result(self) -> _Result:
        """Wait for the call, and return or raise what it did."""
        self._thread.join()
        if self._error:
            raise self._error
        return self._result

    def _run(self, call: Callable[[], _Result]) -> None:
        try:
            self._result = call()
        except BaseException as error:
            self._error = error
