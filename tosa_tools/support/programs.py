"""Finds and runs Arm's programs. Each has its own process, because a bad file can crash it."""

import signal
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, distribution
from pathlib import Path

from tosa_tools.support.errors import UsageError
from tosa_tools.support.files import PathLike
from tosa_tools.support.messages import Message


@dataclass(frozen=True)
class Finished:
    status: int | None  # Negative for a signal, and None if the time limit stopped the program.
    output: str  # Both stdout and stderr.

    @property
    def ending(self) -> str:
        """Say how a program that failed has ended, in words that follow its name."""
        if self.status is None:
            return "did not finish"
        if self.status < 0:
            return f"crashed ({signal.strsignal(-self.status)})"
        return f"failed with status {self.status}"


def installed_file(package: str, path: str) -> Path | None:
    """Return a file or folder of an installed distribution, or None if there is none."""
    try:
        found = Path(str(distribution(package).locate_file(path)))
    except PackageNotFoundError:
        return None
    on_windows = found.with_name(f"{found.name}.exe")
    return next((path for path in (found, on_windows) if path.exists()), None)


def missing_extra(user: str, what: str, extra: str) -> UsageError:
    install = f'in a clone of onnx-tosa-tools, run: pip install ".[{extra}]"'
    return UsageError(Message(user, f" needs {what}, which is not installed; {install}"))


@contextmanager
def workspace() -> Iterator[Path]:
    """Yield a temporary folder for a program's files."""
    try:
        with tempfile.TemporaryDirectory(prefix="tosa-") as folder:
            yield Path(folder).absolute()
    except OSError as error:
        raise UsageError(f"cannot work in a temporary folder: {error}") from None


def run_program(
    words: Sequence[PathLike],
    *,
    folder: PathLike | None = None,
    environment: Mapping[str, str] | None = None,
    time_limit: float | None = None,
) -> Finished:
    """Run a program to its end. The time limit and Ctrl-C both kill it."""
    try:
        done = subprocess.run(
            words,
            cwd=folder,
            env=environment,
            timeout=time_limit,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
    except subprocess.TimeoutExpired:
        return Finished(None, "")
    except OSError as error:
        raise UsageError(f"cannot run {words[0]}: {error.strerror}") from None
    return Finished(done.returncode, done.stdout.decode(errors="replace"))
