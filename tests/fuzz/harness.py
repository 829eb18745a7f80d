"""Coverage-guided fuzzing with atheris: `python -m tests.fuzz.harness KIND CORPUS [FLAGS]`.

KIND is tosa, onnx or tflite. CORPUS is a folder, which gets the seeds. The flags are libFuzzer's.
A crash is saved and ends the run; make it a test.
"""

import sys
from pathlib import Path
from random import Random

import atheris

with atheris.instrument_imports(include=["tosa_tools"]):
    from tests.fuzz import targets


def same_length(data, max_size, seed):
    """Mutate without changing the length.

    Both formats store lengths, so a mutation that moves bytes seldom gets past the parser.
    """
    random = Random(seed)
    if not data or random.random() < 0.2:
        return atheris.Mutate(data, max_size)
    start = random.randrange(len(data))
    piece = data[start : start + random.choice([1, 1, 2, 4, 8])]
    changed = atheris.Mutate(piece, len(piece))
    return data[:start] + changed + data[start + len(changed) :]


def main(kind, corpus, *flags):
    exercise, seeds = targets.TARGETS[kind]
    Path(corpus).mkdir(parents=True, exist_ok=True)
    for index, seed in enumerate(seeds()):
        Path(corpus, f"seed_{index}").write_bytes(seed)
    atheris.Setup(
        [sys.argv[0], corpus, "-timeout=20", *flags], exercise, custom_mutator=same_length
    )
    atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
