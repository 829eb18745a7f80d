"""Seeded cases from Arm's test generator, and the verdict of Arm's tools on our results."""

import json
import random
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from tosa_tools.generator import tosa_verif_build_tests as arm

from tests.support.arm import BIN, call
from tosa_tools.spec.operators import OPERATORS
from tosa_tools.spec.profiles import EXTENSIONS
from tosa_tools.spec.types import DType

# The generator has no cases of these.
KINDS = sorted(set(OPERATORS) - {"CUSTOM", "VARIABLE", "VARIABLE_READ", "VARIABLE_WRITE"})
_EXTENSIONS = {f"tosa-{name.lower()}" for name in EXTENSIONS if name != "EXT-VARIABLE"}
_LIBRARY = BIN.parent / "tosa_reference_model" / "libtosa_reference_generate_lib.so"
_NAMES = {"FP16": "f16", "BF16": "bf16", "FP8E4M3": "e4m3", "FP8E5M2": "e5m2"}
_MOST_ELEMENTS = 20_000
# The generator drops a transform with fewer than 1000 results.
_SHAPES = {kind: [[2, 32, 32], [3, 8, 128]] for kind in ("FFT2D", "RFFT2D")}


@dataclass
class Case:
    folder: Path
    fault: str | None  # The ERROR_IF that it breaks.

    @property
    def path(self):
        return self.folder / "test.tosa"

    @cached_property
    def description(self):
        return json.loads((self.folder / "desc.json").read_text())

    def _files(self, role):
        names, files = (self.description[f"{role}_{key}"] for key in ("name", "file"))
        return dict(zip(names, files, strict=True))

    def _read(self, file, value):
        stored = np.load(self.folder / file)
        held = value.dtype.numpy
        return stored.view(held) if stored.itemsize == held.itemsize else stored.astype(held)

    def inputs(self, block):
        files = self._files("ifm")
        return {value.name: self._read(files[value.name], value) for value in block.inputs}

    def _rule(self, name):
        rules = self.description["meta"].get("compliance", {}).get("tensors", {})
        return rules.get(name, {"mode": "EXACT"})["mode"]

    def run_reference(self):
        """Whether the reference model gives the result or the refusal that the case stands for."""
        precise = not self.fault and any(self._rule(name) != "EXACT" for name in self._files("ofm"))
        flags = "--test_desc=desc.json", f"--precise_mode={int(precise)}"
        status = call("tosa_reference_model", *flags, cwd=self.folder).returncode
        return status == (2 if self.fault else 0)

    def assert_right(self, value, array):
        """An exact result must equal the reference model's. Arm's verifier judges the others."""
        file = self._files("ofm")[value.name]
        assert (array.dtype, array.shape) == (value.dtype.numpy, value.shape)
        if self._rule(value.name) == "EXACT":
            expected = self._read(file, value).reshape(value.shape)
            np.testing.assert_array_equal(array.astype(float), expected.astype(float), self.path)
            return
        np.save(self.folder / "ours", array.view("u1") if value.dtype is DType.FP8E5M2 else array)
        flags = [f"--ofm_name={value.name}", "--imp_result_file=ours.npy"]
        flags += ["--test_desc=desc.json", f"--ref_result_file={file}"]
        if (self.folder / f"bounds_{file}").exists():
            flags.append(f"--bnd_result_file=bounds_{file}")
        done = call("tosa_verify", *flags, cwd=self.folder)
        assert done.returncode == 0, f"{self.path}: {done.stdout}{done.stderr}"


def _is_of_1_0(test):
    """Return whether a case is TOSA 1.0.

    Asked for 1.0, the generator also offers later features.
    """
    later = test.name().startswith(("gather", "scatter")) and "_b_" in test.name()
    return not later and set(test.argsDict.get("extensions_required", ())) <= _EXTENSIONS


class Generator:
    def __init__(self, folder, seed):
        flags = ["-o", str(folder), f"--seed={seed}", f"--generate-lib-path={_LIBRARY}"]
        flags += ["--tensor-dim-range=1,9", "--max-batch-size=2", "--fp-values-range=-4,4"]
        options = arm.parseArgs([*flags, "--extension", *sorted(_EXTENSIONS)])
        self._arm = arm.TosaTestGen(options, arm._get_tosa_version("1.0"))
        self._seed = seed

    def sample(self, kind, count, faulty=False, without=()):
        """Up to `count` cases of one operator that the reference model confirms."""
        shapes = [] if faulty else _SHAPES.get(kind, [])
        tests = [
            test
            for name, entry in self._arm.TOSA_OP_LIST.items()
            if entry["op"].name == kind
            for test in self._arm.genOpTestList(
                name, shapes, testType="negative" if faulty else "positive"
            )
            if bool(test.errorName) == faulty
            and np.prod(test.shapeList[0]) <= _MOST_ELEMENTS
            and _is_of_1_0(test)
            and not any(_NAMES[dtype] in test.name() for dtype in without)
        ]
        random.Random(f"{self._seed} {kind}").shuffle(tests)
        cases = []
        for test in tests:
            if len(cases) == count:
                break
            with np.errstate(all="ignore"):
                self._arm.serializeTest(test)
            case = Case(Path(self._arm.basePath, self._arm.testPath), test.errorName)
            if case.run_reference():
                cases.append(case)
        return cases
