"""Runs Arm's own programs, from the `tosa-tools` wheel, as independent checks of a file."""

import json
import re
import subprocess
import tempfile
from importlib.metadata import distribution
from pathlib import Path

import numpy as np

import tosa_tools
from tosa_tools.spec.types import DType

BIN = Path(distribution("tosa-tools").locate_file("tosa_tools/bin"))
EVERYTHING = (
    "profiles=pro_int,pro_fp extensions=int16,int4,bf16,fp8e4m3,fp8e5m2,fft,variable,"
    "controlflow,doubleround,inexactround"
)


def call(program, *arguments, cwd):
    # With nothing on PATH, the reference model cannot start gdb on itself after a fatal error.
    words = [str(word) for word in (BIN / program, *arguments)]
    return subprocess.run(
        words, cwd=cwd, env={"PATH": str(cwd)}, capture_output=True, text=True, errors="replace"
    )


def assert_strictly_1_0(path, features=EVERYTHING):
    with tempfile.TemporaryDirectory() as work:
        done = call("tosa-translate", "--deserialize", Path(path).resolve(), "-o", "m", cwd=work)
        assert done.returncode == 0, done.stderr
        done = call(
            "tosa-opt",
            *("m", "-o", "checked", "--emit-bytecode", "--mlir-disable-threading"),
            f"--tosa-attach-target=specification_version=1.0 level=8k {features}",
            "--tosa-validate=strict-op-spec-alignment",
            cwd=work,
        )
    errors = re.findall(r"error: (.*)\n(.*)", done.stderr)
    # tosa-opt takes INT16 CONCAT for 1.1, but 1.0 has it under EXT-INT16.
    real = [e for e, line in errors if not ("'tosa.concat' op illegal" in e and "xi16>" in line)]
    assert not real and (errors or done.returncode == 0), done.stderr


def run_reference(path, inputs):
    """Outputs by name. Unsigned data goes in, and comes out, as the signed type's same bits."""
    main = tosa_tools.load(path).graph.main
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        for index, value in enumerate(main.inputs):
            data = np.array(inputs[value.name], order="C").astype(value.dtype.numpy)
            np.save(work / f"i{index}", data.view("u1") if value.dtype is DType.FP8E5M2 else data)
        files = [f"o{index}.npy" for index in range(len(main.outputs))]
        variables = [value.name for value in main.values if value.variable]
        (work / "m.tosa").symlink_to(Path(path).resolve())
        description = {
            "tosa_file": "m.tosa",
            "ifm_name": [value.name for value in main.inputs],
            "ifm_file": [f"i{index}.npy" for index in range(len(main.inputs))],
            "ofm_name": [value.name for value in main.outputs],
            "ofm_file": files,
            "variable_name": variables,
            "variable_file": [f"v{index}.npy" for index in range(len(variables))],
        }
        (work / "desc.json").write_text(json.dumps(description))
        done = call("tosa_reference_model", "--test_desc=desc.json", cwd=work)
        said = done.stdout + done.stderr
        assert done.returncode == 0 and "WARNING AT" not in said, said
        return {
            value.name: np.load(work / file).view(value.dtype.numpy).reshape(value.shape)
            for value, file in zip(main.outputs, files, strict=True)
        }
