"""Builds a model's C for this computer and runs it. The simulator takes the place of the NPU."""

import shutil
import signal
import subprocess
import tempfile
import threading
import weakref
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

import numpy as np
from numpy.typing import ArrayLike

from tosa_tools.devices.ethos_u.simulator.container import Firmware
from tosa_tools.devices.ethos_u.simulator.layout import ARENA
from tosa_tools.devices.ethos_u.simulator.machine import Simulator
from tosa_tools.firmware.source import Sources, render
from tosa_tools.runtime.executors import Executor
from tosa_tools.runtime.stored import coerce_inputs
from tosa_tools.spec.types import Array
from tosa_tools.support.errors import OUR_BUG, ExecutionError, UsageError
from tosa_tools.support.programs import Finished, run_program

_TIME_LIMIT = 300
_RUBBISH = b"\xa5"


def find_compiler() -> str | None:
    return next(filter(None, map(shutil.which, ("cc", "gcc", "clang"))), None)


class CExecutor(Executor):
    """Starts a process for each run, which a time limit and Ctrl-C can end."""

    def __init__(
        self, sources: Sources, parts: Sequence[Firmware] = (), flags: Sequence[str] = ("-O1",)
    ) -> None:
        """Without `parts`, it builds the C that needs no NPU."""
        if (compiler := find_compiler()) is None:
            raise UsageError("running a model's C needs a C compiler, and there is no cc on PATH")
        self._graph, self._simulators = sources.interface.graph, [*map(Simulator, parts)]
        self._folder = Path(tempfile.mkdtemp(prefix="tosa-"))
        weakref.finalize(self, shutil.rmtree, self._folder, ignore_errors=True)
        folder, context = self._folder, sources.context | {"has_driver": bool(parts)}
        files = {f"host/{x}": render(f"host/{x}", context) for x in ("main.c", "ethosu_driver.h")}
        files |= sources.to_run(with_npu=bool(parts))
        (folder / "host").mkdir()
        for name, text in files.items():
            (folder / name).write_bytes(text)
        words = ["-std=c99", *flags, "-Ihost", *(f"./{x}" for x in files if x.endswith(".c"))]
        words += [] if parts else [f"-D{sources.context['NET']}_WITHOUT_NPU"]
        if (built := run_program([compiler, *words, "-lm", "-ohost/run"], folder=folder)).status:
            raise ExecutionError(f"{compiler} cannot build the model's C: {built.output[:2000]}")
        self.device = "the model's C, on this computer" + " and a simulated NPU" * bool(parts)

    def run(self, inputs: Mapping[str, ArrayLike]) -> dict[str, Array]:
        arrays, program = coerce_inputs(self._graph, inputs), self._folder / "host" / "run"
        pipes = subprocess.PIPE
        with subprocess.Popen([program], stdin=pipes, stdout=pipes, stderr=pipes) as process:
            assert process.stdin and process.stdout
            (timer := threading.Timer(_TIME_LIMIT, process.kill)).start()
            try:
                with suppress(BrokenPipeError):
                    _send(
                        process.stdin,
                        b"".join(arrays[x.name].tobytes() for x in self._graph.main.inputs),
                    )
                    for simulator in self._simulators:
                        _serve(simulator, process.stdout, process.stdin)
                data, printed = process.communicate()
            finally:
                timer.cancel()
                process.kill()
        if process.returncode:
            ending = Finished(process.returncode, "").ending
            is_killed = process.returncode == -signal.SIGKILL
            why = f"A run may take {_TIME_LIMIT} s" if is_killed else OUR_BUG
            raise ExecutionError(
                f"the model's C {ending}. {why}. {printed.decode(errors='replace')}"
            )
        found, start = {}, 0
        for name, y in self._graph.named_outputs():
            found[name] = np.frombuffer(data, y.dtype.numpy, y.size, start).reshape(y.shape).copy()
            start += found[name].nbytes
        return found


def _send(pipe: IO[bytes], data: bytes | bytearray) -> None:
    pipe.write(data)
    pipe.flush()


def _serve(simulator: Simulator, source: IO[bytes], sink: IO[bytes]) -> None:
    """Run one part on the memory that the C sends. Only its outputs are left in that."""
    firmware = simulator.firmware
    if len(memory := source.read(size := firmware.region_bytes[ARENA])) < size:
        return
    inputs = [
        np.frombuffer(
            memory[x.address : x.address + x.nbytes] if x.region == ARENA else bytes(x.nbytes),
            x.dtype,
        )
        for x in firmware.inputs
    ]
    after = bytearray(_RUBBISH * size)
    for x, array in zip(firmware.outputs, simulator.run(inputs), strict=True):
        if x.region == ARENA:
            after[x.address : x.address + x.nbytes] = array.tobytes()
    _send(sink, after)
