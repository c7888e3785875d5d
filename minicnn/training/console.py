"""What a long job shows to the person who started it, and how it lets them stop it."""

import contextlib
import logging
import os
import signal
import threading
from collections.abc import Iterator
from typing import Any

log = logging.getLogger("minicnn")


def progress_bar(title: str, **options: Any) -> Any:
    """On stderr. It redraws rarely when that is a file."""
    from tqdm import tqdm

    return tqdm(desc=title, mininterval=0.2 if os.isatty(2) else 10, dynamic_ncols=True, **options)


@contextlib.contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Collect the signals that ask for a stop in a list, and let them act when the block ends."""
    received: list[int] = []
    numbers = [signal.SIGINT, signal.SIGTERM]
    if os.name == "posix":  # a closed terminal sends the first; launchers pass the second on
        spare = signal.SIGHUP, signal.SIGUSR1
        numbers += [n for n in spare if signal.getsignal(n) == signal.SIG_DFL]
    if threading.current_thread() is not threading.main_thread():
        numbers = []
    handlers = {n: signal.signal(n, lambda number, _: received.append(number)) for n in numbers}
    try:
        yield received
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
    if received:
        signal.raise_signal(received[0])
        raise KeyboardInterrupt  # if that signal was being ignored
