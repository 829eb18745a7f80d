"""Lists the stages of a conversion, in the order that they run."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from tosa_tools.errors import OUR_BUG, TosaToolsError
from tosa_tools.pipeline import advice, calibration_data, float16, precisions, quantization, steps
from tosa_tools.pipeline.conversion import Conversion
from tosa_tools.pipeline.passes import (
    FLOAT_PASSES,
    INTEGER_PASSES,
    avoid_hazards,
    legalize,
    run_passes,
)
from tosa_tools.quantizer.expansion import expand_qdq


def _optimize_floats(conversion: Conversion) -> None:
    run_passes(conversion.graph, *FLOAT_PASSES)


def _optimize_integers(conversion: Conversion) -> None:
    run_passes(conversion.graph, *INTEGER_PASSES)


def _legalize(conversion: Conversion) -> None:
    legalize(conversion.graph, conversion.options.target)


def _avoid_hazards(conversion: Conversion) -> None:
    avoid_hazards(conversion.graph, conversion.options.target)


def _expand_qdq(conversion: Conversion) -> None:
    run_passes(conversion.graph, partial(expand_qdq, is_calibrated=_is_calibrated(conversion)))


def _is_quantized(conversion: Conversion) -> bool:
    return conversion.is_quantized


def _needs_legalizing(conversion: Conversion) -> bool:
    return conversion.is_quantized or conversion.options.target.is_vulkan


def _has_samples(conversion: Conversion) -> bool:
    return conversion.options.calibration is not None


def _is_narrowed(conversion: Conversion) -> bool:
    return conversion.options.float16


def _is_calibrated(conversion: Conversion) -> bool:
    return conversion.options.quantize is not None


def _may_have_8_bits(conversion: Conversion) -> bool:
    return conversion.options.quantize in ("int8", "auto")


def _is_searched(conversion: Conversion) -> bool:
    return conversion.options.quantize == "auto"


def _is_planned_by_rule(conversion: Conversion) -> bool:
    return _is_calibrated(conversion) and not _is_searched(conversion)


@dataclass(frozen=True)
class Stage:
    run: Callable[[Conversion], None]
    when: Callable[[Conversion], bool] = lambda _: True


# From the precisions to a valid model. Choosing the precisions runs these for each trial too.
_BUILD = (
    Stage(quantization.lower_to_integers, _is_quantized),
    Stage(_optimize_integers, _is_quantized),
    Stage(_legalize, _is_quantized),  # Some rules need to know the integer types.
    Stage(quantization.list_float_nodes),
    Stage(_expand_qdq, _is_quantized),
    Stage(_avoid_hazards),  # It must come after every other pass.
    Stage(steps.finalize),
    Stage(advice.advise_on_npu_cost),
    Stage(steps.validate),
)


def _choose_by_rule(conversion: Conversion) -> None:
    precisions.choose_by_rule(partial(run_stages, _BUILD), conversion)


def _choose_by_search(conversion: Conversion) -> None:
    precisions.choose_by_search(partial(run_stages, _BUILD), conversion)


STAGES = (
    Stage(steps.import_onnx),
    Stage(steps.apply_io_layout),
    Stage(steps.record_states),
    Stage(calibration_data.read, _has_samples),
    Stage(_optimize_floats),
    Stage(quantization.decide_on_quantization),
    Stage(quantization.prepare, _is_quantized),
    Stage(_legalize, _needs_legalizing),
    Stage(_optimize_floats, _needs_legalizing),
    Stage(calibration_data.check_inputs, _is_calibrated),
    Stage(calibration_data.settle_states, _has_samples),
    Stage(float16.narrow, _is_narrowed),
    Stage(quantization.keep_float_graph, _is_calibrated),
    Stage(calibration_data.check_outputs, _is_calibrated),
    Stage(quantization.moderate_masks, _is_calibrated),
    Stage(quantization.scale_embedding_rows, _is_calibrated),
    Stage(quantization.split_logarithms, _is_calibrated),
    Stage(quantization.make_folds, _is_calibrated),
    Stage(quantization.equalize_channels, _may_have_8_bits),
    Stage(quantization.calibrate, _is_calibrated),
    Stage(_choose_by_rule, _is_planned_by_rule),
    Stage(_choose_by_search, _is_searched),
    *_BUILD,
)


def run_stages(stages: Sequence[Stage], conversion: Conversion) -> None:
    for stage in stages:
        try:
            if stage.when(conversion):
                stage.run(conversion)
        except (TosaToolsError, MemoryError, OSError):
            raise
        except Exception as error:
            if not hasattr(error, "__notes__"):  # A trial's stage has already said it.
                name = stage.run.__name__.strip("_")
                error.add_note(f"{OUR_BUG}. It came up in the stage {name}.")
            raise
