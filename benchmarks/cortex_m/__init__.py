"""Builds C for a Cortex-M55, and runs it on QEMU's mps3-an547, which has no NPU."""

import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from string import Template

from tosa_tools.firmware.result import Compiled

PROGRAMS = "arm-none-eabi-gcc", "qemu-system-arm"
_BOARD = Path(__file__).parent
_FLAGS = "-mcpu=cortex-m55", "-mfloat-abi=hard", "-O2", "-std=c99", "-ffp-contract=off"
_SELF_TEST = Template("""
#include "board.h"
#include "net.h"

static uint8_t arena[NET_ARENA_SIZE] __attribute__((aligned(32)));
$arrays

int main(void)
{
    void *inputs[] = {$inputs}, *outputs[] = {$outputs};
    net_load_test_inputs(inputs);
    start_counting();
    const int status = net_run(arena, (const void *const *)inputs, outputs);
    stop_counting();
    print(net_count_test_errors(outputs));
    print(take_count());
    return status;
}
""")


def run(files: Mapping[str, bytes], folder: Path, flags: Sequence[str] = ()) -> list[int]:
    """Build the C files among these, and return the numbers that the program prints."""
    for name, data in files.items():
        (folder / name).write_bytes(data)
    sources = [_BOARD / "board.c", *(name for name in files if name.endswith(".c"))]
    linking = "-nostartfiles", f"-T{_BOARD / 'board.ld'}", "-Wl,--gc-sections", "-lm"
    machine = "-M", "mps3-an547", "-icount", "shift=0", "-nographic", "-semihosting"
    for words in (
        [PROGRAMS[0], *_FLAGS, *flags, f"-I{_BOARD}", "-I.", *sources, *linking, "-oprogram"],
        [PROGRAMS[1], *machine, "-kernel", "program"],
    ):
        done = subprocess.run(
            words, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=300
        )
        if done.returncode:
            raise RuntimeError(f"{words[0]} ended with {done.returncode}: {done.stderr[-2000:]}")
    return [*map(int, done.stderr.split())]


def self_test(compiled: Compiled) -> dict[str, bytes]:
    """Return a program that prints the wrong elements and the instructions of one run of `net`."""
    interface = compiled.sources.interface
    names = [[f"{x.role}{x.index}" for x in side] for side in (interface.inputs, interface.outputs)]
    arrays = (
        f"static NET_{x.upper()}_TYPE {x}[NET_{x.upper()}_SIZE];" for x in names[0] + names[1]
    )
    inputs, outputs = map(", ".join, names)
    main = _SELF_TEST.substitute(arrays="\n".join(arrays), inputs=inputs, outputs=outputs)
    return compiled.files | {"main.c": main.encode()}
