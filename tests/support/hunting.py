"""Compiles random graphs for every Ethos-U, executes the firmware, and tallies what Vela got wrong.

    python -m tests.support.hunting FIRST_SEED COUNT [KIND...]

A seed alone decides the graph and the settings, so a count of 1 repeats a case.
"""

import os
import signal
import sys
from collections import Counter
from dataclasses import dataclass

import numpy as np

import tosa_tools
from tests.support.large_integer_graphs import edge_graph, image_graph
from tests.support.random_graphs import STEPS, integers, movement, random_graph, where
from tests.support.random_integer_graphs import random_integer_graph
from tosa_tools.api.model import Model
from tosa_tools.devices.ethos_u.simulator.payload import MAC_COUNTS
from tosa_tools.devices.ethos_u.vela.failures import WrongFirmwareError
from tosa_tools.devices.registry import TARGETS
from tosa_tools.ir.budget import Limits, limited
from tosa_tools.ir.finalize import finalize

MEMORY_MODES = {"ethos-u55": "Sram_Only", "ethos-u65": "Dedicated_Sram"}
MEMORY_MODES["ethos-u85"] = "Dedicated_Sram"
MOST_SECONDS = 4
FINDINGS = ("repaired", "wrong", "crashed")


def _of_tosa(generate):
    def make(seed, target):
        graph, sample = generate(seed)
        with limited(Limits(stored=1 << 20)):
            TARGETS[target].legalize(graph)
            TARGETS[target].avoid_hazards(graph)
        return Model(finalize(graph)), sample

    return make


def _of_onnx(seed, target):
    graph = random_graph(
        seed, **({} if seed % 2 else {"steps": (*STEPS, where, movement, integers)})
    )
    samples = [graph.sample(np.random.default_rng(at)) for at in range(2)]
    data = {name: np.stack([sample[name] for sample in samples]) for name in samples[0]}
    options = {"quantize": ("int8", "int16")[seed // 2 % 2], "calibration": data, "min_snr": 0}
    return tosa_tools.convert(graph.model(), target=target, **options), None


KINDS = {
    "small": _of_tosa(random_integer_graph),
    "edge": _of_tosa(edge_graph),
    "image": _of_tosa(image_graph),
    "onnx": _of_onnx,
}


@dataclass(frozen=True)
class Case:
    model: Model
    settings: dict


def draw_case(kind, seed):
    rng = np.random.default_rng([seed, 1])
    target = list(MAC_COUNTS)[rng.choice([0, 0, 1, 2, 2])]
    settings = {"accelerator": f"{target}-{rng.choice(MAC_COUNTS[target])}"}
    model, sample = KINDS[kind](seed, target)
    if sample:
        settings["inputs"] = {x.name: sample[x.name] for x in model.inputs}
    sizes = sorted(x.dtype.byte_size(x.size) for x in model.graph.main.values if x.data is None)
    if (memory := rng.integers(5)) == 0:
        settings["vela_flags"] = [f"--memory-mode={MEMORY_MODES[target]}"]
    elif memory == 1:
        settings["vela_flags"] = ["--optimise=Size"]
    elif memory == 2:
        settings["sram"] = 1024 + int(sum(sizes[-3:]) * rng.uniform(0.5, 1.5))
    return Case(model, settings)


def hunt(kind, seed):
    """Return the outcome, and what there is to say of it."""
    try:
        case = draw_case(kind, seed)
        repairs = tosa_tools.compile(case.model, **case.settings).verified.repairs
    except (
        tosa_tools.ConversionError,
        tosa_tools.InvalidModelError,
        tosa_tools.UsageError,
    ) as error:
        return "refused", str(error)
    except WrongFirmwareError as error:
        return "wrong", f"{case.settings['accelerator']}: {error}"
    except tosa_tools.CompilationError as error:
        outcome = "too large" if "bytes of SRAM" in str(error) else "crashed"
        return outcome, f"{case.settings['accelerator']}: {error}"
    return "repaired" if repairs else "right", f"{case.settings['accelerator']}: {repairs}"


class TooSlow(BaseException):
    """Vela makes an operation for each image of a batch, and takes minutes over 65,536 of them."""


def _give_up(*_):
    raise TooSlow


def _within_time(kind, seed):
    signal.signal(signal.SIGALRM, _give_up)
    signal.alarm(MOST_SECONDS)
    try:
        return hunt(kind, seed)
    except TooSlow:
        return "too slow", ""
    except Exception as error:  # One defect of ours must not end a long hunt.
        return "crashed", repr(error)
    finally:
        signal.alarm(0)


def main(first, count, *kinds):
    tally = Counter()
    for seed in range(int(first), int(first) + int(count)):
        for kind in kinds or KINDS:
            outcome, details = _within_time(kind, seed)
            tally[kind, outcome] += 1
            if outcome in FINDINGS:
                print(kind, seed, outcome, " ".join(details.split()), flush=True)
    for (kind, outcome), total in sorted(tally.items()):
        print(f"{total:8,} {kind}: {outcome}")


if __name__ == "__main__":
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    main(*sys.argv[1:])
