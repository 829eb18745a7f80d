"""Tests the checks of Vela's command stream, on graphs that it would compile wrongly."""

import numpy as np
import pytest

import tosa_tools
from tests.support.hazards import CASES
from tests.support.integer_graphs import I8, I16, I32, adapted, built
from tosa_tools import CompilationError, InvalidModelError
from tosa_tools.api.model import Model
from tosa_tools.devices.ethos_u.simulator.commands import Operation, Transfer, Wait
from tosa_tools.devices.ethos_u.simulator.container import read_firmware
from tosa_tools.devices.ethos_u.simulator.decoding.stream import read_commands
from tosa_tools.devices.ethos_u.simulator.registers import Action
from tosa_tools.devices.ethos_u.vela.checking import run_checked
from tosa_tools.devices.ethos_u.vela.races import Edits
from tosa_tools.devices.ethos_u.vela.running import VelaInput, run_vela
from tosa_tools.devices.ethos_u.vela.settings import NPU_TARGETS, vela_options
from tosa_tools.ir.builder import shape_constant
from tosa_tools.ir.finalize import finalize

U55, U85 = "ethos-u55-128", "ethos-u85-256"


def model_of(make):
    return Model(finalize(built(make)[0]))


def run(runner, model, accelerator, *flags):
    return runner(VelaInput(model.graph), vela_options(accelerator, flags))


def payload_of(tflite):
    return read_firmware(tflite, "the file").payload


def commands_of(tflite, *kinds):
    return [each for each in read_commands(payload_of(tflite)) if isinstance(each, kinds)]


def last_blockdep(runner, model, accelerator, *flags):
    return commands_of(run(runner, model, accelerator, *flags).tflite, Operation)[-1].blockdep


def halves(g):
    x = g.filtered(g.input(I8, 1, 14, 14, 16), g.data(I8, (32, 1, 1, 16)))
    return [g.sliced(x, (0, start, 0, 0), (1, 7, 14, 32)) for start in (7, 0)]


def later_half_first(g):
    return g.product(*halves(g))


def later_half_less_earlier(g):
    return g.scaled(g.emit("SUB", *(g.scaled(x, I32) for x in halves(g))), I8, 0.5)


def table_after_transpose(g):
    x = g.looked_up(g.transpose(g.input(I8, 1, 4, 14, 16), (0, 1, 3, 2)))
    return g.product(x, x)


def clamp_after_transpose(g):
    x = g.filtered(g.input(I8, 1, 8, 64, 16), g.data(I8, (128, 1, 1, 16)))
    x = g.clamp(g.transpose(x, (0, 1, 3, 2)), 0, 100)
    return g.product(x, g.input(I8, *x.shape))


def stride_above_kernel(g):
    x = g.scaled(g.convolved(g.input(I16, 1, 8, 64, 16), 1, channels=64), I16, 0.002)
    return g.pooled(g.sliced(x, (0,) * 4, (1, 7, 64, 64)), side=1, stride=(3, 1))


# Each has the BLOCKDEP that Vela gives its last operation, and the largest that is safe.
RACES = [
    (later_half_first, U55, "second of two slices", 1, 0),
    (later_half_less_earlier, U55, "second of two slices", 1, 0),
    (table_after_transpose, U55, "a transpose", 1, 0),
    (clamp_after_transpose, U85, "overlooks the TRANSPOSE", 1, 0),
    (stride_above_kernel, "ethos-u85-512", "stride above the kernel", 7, 5),
]


@pytest.mark.parametrize(("make", "accelerator", "words", "velas", "safe"), RACES)
def test_a_race_is_reported_and_mended(make, accelerator, words, velas, safe):
    model = model_of(make)
    (error,) = model.validate(target=NPU_TARGETS[accelerator]).errors
    assert words in error.message
    assert [last_blockdep(each, model, accelerator) for each in (run_vela, run_checked)] == [
        velas,
        safe,
    ]


@pytest.mark.parametrize(("make", "accelerator"), [race[:2] for race in RACES])
def test_the_converter_leaves_no_race_to_mend(make, accelerator):
    model = adapted(*built(make), NPU_TARGETS[accelerator])
    assert run(run_checked, model, accelerator).edits == Edits()


def test_a_transfer_waits_for_the_operation_that_reads_its_destination():
    def make(g):  # Vela takes the last image of a batch of two for an empty range of addresses.
        x = g.padded(g.input(I8, 2, 3, 320, 2), (0, 0, 0, 0, 72, 0, 0, 0))
        return g.filtered(x, g.data(I8, (2, 1, 200, 2)), stride=(1, 3), pad=(0, 0, 127, 200))

    plain, mended = (
        run(each, model_of(make), "ethos-u85-512").tflite for each in (run_vela, run_checked)
    )
    assert isinstance(commands_of(plain, Transfer, Wait)[0], Transfer)
    position = commands_of(plain, Transfer)[0].position
    assert commands_of(mended, Transfer, Wait)[0] == Wait(position, Action.KERNEL_WAIT, 0)
    old, new = payload_of(plain).words, payload_of(mended).words
    assert np.delete(new, position).tolist() == old.tolist()
    assert mended.index(new.tobytes()) % 16 == 0


def test_a_branch_keeps_its_target_when_a_word_is_inserted():
    words = np.array([0x4100, 12, 0x10, 0x7012F, 0x4100, 0], np.uint32)
    edited = Edits({3: 2}, {2: 0x12}).applied(words)
    assert edited.tolist() == [0x4100, 16, 0x12, 0x10, 0x2012F, 0x4100, 0]


def strided(g, x):
    return g.filtered(x, g.data(I8, (4, 3, 3, x.shape[3])), stride=(3, 3), pad=(1, 0, 1, 1))


def buffer_shared_by_three(g):
    settings = map(shape_constant, ((4, 2, 4, 2), (-1, -1), (1, 1)))
    x = g.emit("RESIZE", g.input(I8, 1, 16, 8, 16), *settings, mode="NEAREST")
    return strided(g, g.product(x, g.input(I8, 1, 32, 1, 16)))


def slice_in_place(g):
    x = g.product(g.input(I8, 1, 16, 16, 3), g.input(I8, 1, 1, 1, 3))
    return strided(g, g.product(g.sliced(x, (0, 8, 0, 0), (1, 5, 16, 3)), g.input(I8, 1, 5, 1, 3)))


def stripe_of_padding(g):
    x = g.filtered(g.input(I8, 1, 24, 16, 3), g.data(I8, (32, 3, 3, 3)))
    return g.filtered(x, g.data(I8, (4, 1, 1, 32)), pad=(2, 2, 0, 0))


@pytest.mark.parametrize(
    ("make", "flag", "words"),
    [
        (buffer_shared_by_three, "--arena-cache-size=8192", "overwrites rows"),
        (slice_in_place, "--optimise=Size", "overwrites rows"),
        (stripe_of_padding, "--optimise=Size", "nothing but padding"),
    ],
)
def test_a_faulty_cascade_is_scheduled_again(make, flag, words):
    assert words in run(run_checked, model_of(make), U55, flag).avoided_fault
    compiled = tosa_tools.compile(model_of(make), accelerator=U55, vela_flags=[flag])
    assert compiled.verified.repairs == []


def test_a_sound_cascade_stays():
    def make(g):
        return strided(g, g.filtered(g.input(I8, 1, 32, 16, 3), g.data(I8, (32, 1, 1, 3))))

    found = run(run_checked, model_of(make), U55, "--optimise=Size")
    assert found.avoided_fault is None and len(commands_of(found.tflite, Operation)) > 4


def argmax_of_reversed(g):
    return g.emit("ARGMAX", g.emit("REVERSE", g.input(I8, 2, 3, 3, 8), axis=3), axis=3)


def large_average_of_a_batch(g):
    return g.pooled(g.input(I8, 2, 10, 10, 2), "AVG_POOL2D", 9, pad=(4,) * 4)


@pytest.mark.parametrize("make", [argmax_of_reversed, large_average_of_a_batch])
def test_no_operation_writes_past_the_arena(make):
    (error,) = model_of(make).validate(target="ethos-u85").errors
    assert "reserves" in error.message
    with pytest.raises(
        CompilationError, match=r"writes bytes .* of the arena, which has"
    ) as caught:
        run(run_checked, model_of(make), U85)
    assert [each.node for each in caught.value.errors] == ["tested"]
    assert run(run_checked, adapted(*built(make), "ethos-u85"), U85).tflite


def test_an_address_that_vela_itself_complains_of_is_refused():
    with pytest.raises(CompilationError, match="of the table"):
        run(run_checked, model_of(CASES["transpose_then_table"].make), "ethos-u55-32")


def test_a_file_with_a_hazard_is_rewritten_before_it_is_compiled():
    model = model_of(CASES["causal_convolution"].make)
    operators = list(model.graph.main.operators)
    tflite = tosa_tools.compile(model, accelerator=U55).files["model.tflite"]
    (x,) = commands_of(tflite, Operation)[-1].inputs
    assert (x.windows[1].before, x.feature_map.size) == (127, (1, 41, 2))
    assert model.graph.main.operators == operators


def test_a_hazard_without_a_remedy_is_refused():
    model = model_of(
        lambda g: g.pooled(
            g.input(I8, 1, 1, 9, 2), "AVG_POOL2D", kernel=(1, 129), pad=(0, 0, 128, 0)
        )
    )
    with pytest.raises(InvalidModelError, match="a padding of at most 127 before and 255 after"):
        tosa_tools.compile(model, accelerator=U85)
