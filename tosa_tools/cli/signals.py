"""Turns the signals that stop a command into KeyboardInterrupt, so that it cleans up.

This is imported before the signals are caught, so it imports next to nothing.
"""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_received: list[int] = []


def _stop_signals() -> list[int]:
    """List the signals to catch. One that is ignored, as under nohup, stays so."""
    numbers = (getattr(signal, name, None) for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK"))
    return [x for x in numbers if x is not None and signal.getsignal(x) != signal.SIG_IGN]


def postpone() -> None:
    """Only note a signal from now on, until `interruptible` acts on it."""
    for number in _stop_signals():
        signal.signal(number, lambda number, _: _received.append(number))


def _interrupt(number: int, _: object) -> None:
    _received.append(number)
    # A closing terminal hangs up twice, and the second time must not stop the cleaning up.
    if number == signal.SIGINT or not isinstance(sys.exception(), KeyboardInterrupt):
        raise KeyboardInterrupt


@contextmanager
def interruptible() -> Iterator[None]:
    previous = {}
    try:
        with suppress(ValueError):  # Only the main thread can catch signals.
            for number in _stop_signals():
                previous[number] = signal.signal(number, _interrupt)
        if _received:
            raise KeyboardInterrupt
        yield
    except Exception:
        # A compiled module that is interrupted while it loads raises an error of its own.
        if _received:
            raise KeyboardInterrupt from None
        raise
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
        _received.clear()
