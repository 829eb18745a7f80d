"""Counts the instructions that a Cortex-M55 takes for its part of a model."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

import tosa_tools
from benchmarks import cortex_m
from benchmarks.measuring import Row
from tosa_tools.devices.cpu.syntax import initializer
from tosa_tools.devices.registry import TARGETS
from tosa_tools.firmware.parts import split
from tosa_tools.firmware.self_test import traced_values
from tosa_tools.firmware.source import render

_MOST_FOR_A_FRAME, _MOST_OVER_EMLEARN = 1_500_000, 1.5

# It stands in for the NPU, and its own instructions are not counted.
_DRIVER = """
#include <string.h>
#include "board.h"
#include "ethosu_driver.h"
%s
static int part;
struct ethosu_driver *ethosu_reserve_driver(void) { return (struct ethosu_driver *)&part; }
void ethosu_release_driver(struct ethosu_driver *driver) { ++part; }
int ethosu_invoke_v3(struct ethosu_driver *driver, const void *payload, int payload_size,
    uint64_t *bases, const size_t *sizes, int count, void *user)
{
    uint8_t *const memory = (uint8_t *)(uintptr_t)bases[1];
    stop_counting();
    %s
    start_counting();
    return 0;
}
"""
_FORESTS = """
#include "board.h"
#include "net.h"
#include "tables.h"
#include "branches.h"
enum { ROWS = %d, FEATURES = NET_INPUT0_SIZE };
static float rows[] = %s;
static int16_t whole[] = %s;
static uint8_t arena[NET_ARENA_SIZE] __attribute__((aligned(32)));
#define MEASURE(call) \\
    start_counting(); \\
    for (int at = 0; at < ROWS * FEATURES; at += FEATURES) labels[at / FEATURES] = call; \\
    stop_counting(); \\
    print(take_count() / ROWS); \\
    for (int row = 0; row < ROWS; ++row) print(labels[row]);

static int32_t ours(const void *row)
{
    int32_t label;
    void *outputs[] = {&label};
    return net_run(arena, &row, outputs) ? -1 : label;
}

int main(void)
{
    static int32_t labels[ROWS];
    MEASURE(ours(rows + at))
    MEASURE(tables_predict(whole + at, FEATURES))
    MEASURE(branches_predict(rows + at, FEATURES))
    return 0;
}
"""


def cpu(models: Path, folder: Path) -> Iterator[Row]:
    """Run each NAME.tosa, converted for an Ethos-U55 and its CPU, on the picture NAME.png."""
    for path in sorted(models.glob("*.tosa")):
        model, picture = tosa_tools.load(path), path.with_suffix(".png")
        net = tosa_tools.compile(model, accelerator="ethos-u55-128", name="net", inputs=picture)
        parts = split(model.graph, TARGETS["ethos-u55"]).parts.values()
        results = [
            (number, value.name, place.address)
            for number, (part, firmware) in enumerate(zip(parts, net.parts, strict=True))
            for value, place in zip(part.main.outputs, firmware.outputs, strict=True)
        ]
        values = traced_values(model.graph, net.sources.vector.inputs, {x[1] for x in results})
        tables, copies = "", ""
        for at, (number, name, address) in enumerate(results):
            tables += f"static uint8_t result{at}[] = {initializer(values[name].view('u1'))};\n"
            copies += f"if (part == {number}) memcpy(memory + {address}, result{at}, "
            copies += f"sizeof result{at});\n"
        driver = {
            "driver.c": (_DRIVER % (tables, copies)).encode(),
            "ethosu_driver.h": render("host/ethosu_driver.h", {}),
        }
        wrong, count = cortex_m.run(cortex_m.self_test(net) | driver, folder)
        measured = f"{count:,} instructions, beside {net.cycles:,} cycles of the NPU"
        is_met = not wrong and count <= _MOST_FOR_A_FRAME
        yield Row(path.stem, measured, f"{_MOST_FOR_A_FRAME:,} or less", is_met)


def forest(folder: Path) -> Iterator[Row]:
    import emlearn
    from onnxruntime import InferenceSession
    from skl2onnx import to_onnx
    from sklearn import datasets, ensemble

    for classes, load in ((2, datasets.load_breast_cancer), (10, datasets.load_digits)):
        x, y = load(return_X_y=True)
        x = np.rint(x / x.max(0).clip(1e-9) * 30000).astype(np.float32)  # emlearn's tables need it.
        trained = ensemble.RandomForestClassifier(50, random_state=0).fit(x[100:], y[100:])
        source = to_onnx(trained, x[:1])
        model = tosa_tools.convert(source, shapes={"X": x[:1].shape}, outputs=["output_label"])
        files = tosa_tools.compile(model, accelerator="cpu", name="net").files
        for stem, method, dtype in (("tables", "loadable", None), ("branches", "inline", "float")):
            code = emlearn.convert(trained, method=method, dtype=dtype).save(name=stem)
            files[f"{stem}.h"] = code.encode()
        main = _FORESTS % (100, initializer(x[:100]), initializer(x[:100].astype(np.int16)))
        flags = f"-I{emlearn.includedir}", "--specs=nosys.specs", "-Wl,--defsym=end=0x68000000"
        printed = np.reshape(
            cortex_m.run(files | {"main.c": main.encode()}, folder, flags), (3, -1)
        )
        ours, tables, branches = printed[:, 0]
        session = InferenceSession(source.SerializeToString())
        # Row by row, since onnxruntime rounds a tied vote otherwise in a batch.
        labels = [session.run(None, {"X": row[None]})[0][0] for row in x[:100]]
        is_right = (printed[0, 1:] == labels).all()
        yield Row(
            f"A forest of 50 trees for {classes} classes, against emlearn's tables",
            f"{ours / tables:.2f}x the instructions ({ours:,}; {tables:,}; inline {branches:,})",
            f"{_MOST_OVER_EMLEARN}x or less",
            is_right and ours <= _MOST_OVER_EMLEARN * tables,
        )
