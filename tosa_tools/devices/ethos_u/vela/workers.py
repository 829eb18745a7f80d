"""Keeps Vela loaded in other processes, since importing it takes longer than most of its runs."""

import atexit
import json
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from tosa_tools.support.programs import Finished

_SCRIPT = Path(__file__).with_name("worker.py")


class _Worker:
    def __init__(self) -> None:
        # With -P, Python imports nothing from the script's folder.
        self._process = subprocess.Popen(
            [sys.executable, "-P", _SCRIPT],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        self._owner, self._is_killed = os.getpid(), False

    @property
    def is_usable(self) -> bool:
        return self._owner == os.getpid() and not self._is_killed and self._process.poll() is None

    def run(self, folder: Path, arguments: Sequence[str], time_limit: float | None) -> Finished:
        jobs, replies = self._process.stdin, self._process.stdout
        assert jobs and replies
        # Vela runs in the user's folder, where their configuration file is.
        job = json.dumps([os.getcwd(), str(folder), list(arguments)])
        timer = threading.Timer(time_limit or threading.TIMEOUT_MAX, self.kill)
        timer.start()
        try:
            with suppress(OSError):  # A worker that could not start has printed why.
                os.write(jobs.fileno(), f"{job}\n".encode())
            printed = b""
            while (line := replies.readline()) and not line.startswith(b"status "):
                printed += line
        except BaseException:
            self.kill()
            raise
        finally:
            timer.cancel()
        if self._is_killed:
            return Finished(None, "")
        status = int(line.split()[1]) if line else self._process.wait()
        log = folder / "log"
        printed = log.read_bytes() if log.exists() else printed
        return Finished(status, printed.decode(errors="replace"))

    def kill(self) -> None:
        self._is_killed = True
        with suppress(ProcessLookupError):
            if sys.platform == "win32":
                self._process.kill()
            else:
                os.killpg(self._process.pid, signal.SIGKILL)

    def close(self) -> None:
        if self._owner == os.getpid():
            if self._process.poll() is None:
                self.kill()
            self._process.communicate()


_idle: list[_Worker] = []
_busy: dict[int, _Worker] = {}  # By the thread that waits for it.
_lock = threading.Lock()


def _borrow() -> _Worker:
    with _lock:
        while _idle:
            if (worker := _idle.pop()).is_usable:
                return worker
            worker.close()
    return _Worker()


def preload() -> None:
    """Let Vela load while we do other work."""
    _idle.append(_borrow())


def run_in_worker(folder: Path, arguments: Sequence[str], time_limit: float | None) -> Finished:
    """Run Vela's command, which leaves its files in the folder. Ctrl-C and the limit kill it."""
    worker = _busy[threading.get_ident()] = _borrow()
    try:
        return worker.run(folder, arguments, time_limit)
    finally:
        _idle.append(_busy.pop(threading.get_ident()))


def stop_runs(threads: Iterable[int]) -> None:
    """Kill the runs that these threads wait for. Ctrl-C reaches only the main thread."""
    for worker in filter(None, map(_busy.get, threads)):
        worker.kill()


@atexit.register
def _close_all() -> None:
    while _idle:
        _idle.pop().close()
