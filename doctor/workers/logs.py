"""Device runtimes give their reasons only on standard error."""

from __future__ import annotations

import contextlib
import os
import tempfile
from typing import Callable, Iterator


@contextlib.contextmanager
def logged() -> Iterator[Callable[[], str]]:
    """Gives a function that reads what has been written so far."""

    def read() -> str:
        file.seek(0)
        return file.read().decode(errors="replace")

    with tempfile.TemporaryFile() as file:
        saved = os.dup(2)
        os.dup2(file.fileno(), 2)
        try:
            yield read
        finally:
            os.dup2(saved, 2)
            os.close(saved)
