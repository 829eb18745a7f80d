"""Runs the benchmarks: `python -m benchmarks [WORKLOAD...]`, or `... npu|accuracy|cpu FOLDER`.

It prints a Markdown table, and exits with status 1 if a target is missed.
"""

import compileall
import os
import sys
import tempfile
from functools import partial
from importlib import import_module
from pathlib import Path


def main(names: list[str]) -> int:
    # BLAS reads these when numpy is first imported.
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", VECLIB_MAXIMUM_THREADS="1")
    from benchmarks.accuracy import accuracy
    from benchmarks.instructions import cpu
    from benchmarks.npu import npu
    from benchmarks.workloads import WORKLOADS

    workloads, on_folders = dict(WORKLOADS), {"npu": npu, "accuracy": accuracy, "cpu": cpu}
    if len(names) == 2 and names[0] in on_folders:
        workloads, names = {names[0]: partial(on_folders[names[0]], Path(names[1]))}, names[:1]

    # pip byte-compiled the peers when it installed them, so do the same for a fair comparison.
    compileall.compile_dir(Path(import_module("tosa_tools").__path__[0]), quiet=1)
    if unknown := set(names) - set(workloads):
        print(
            f"no workload {', '.join(unknown)}; there are {', '.join(WORKLOADS)}, "
            "and npu, accuracy and cpu with a FOLDER",
            file=sys.stderr,
        )
        return 2
    print("| Work | Measured | Wanted | Met |\n|---|---|---|---|")
    missed = False
    for name in names or workloads:
        with tempfile.TemporaryDirectory() as folder:
            for row in workloads[name](Path(folder)):
                met = "yes" if row.met else "NO"
                print(f"| {row.work} | {row.measured} | {row.wanted} | {met} |", flush=True)
                missed |= not row.met
    return int(missed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
