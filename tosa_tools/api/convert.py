"""Implements `convert`, which turns an ONNX model into a validated TOSA model."""

import gc
from dataclasses import replace
from typing import Any

import onnx

from tosa_tools.api.model import Model
from tosa_tools.frontend.reading.external_data import locate_external_data
from tosa_tools.frontend.reading.loading import load_onnx
from tosa_tools.ir.budget import Limits, limited
from tosa_tools.options import ConvertOptions
from tosa_tools.pipeline.build import build
from tosa_tools.pipeline.importing import Source
from tosa_tools.pipeline.prepare import Prepared, prepare
from tosa_tools.pipeline.progress import Passes
from tosa_tools.quantizer.planning.precision import GIVEN_SCALES
from tosa_tools.search.choice import Choice
from tosa_tools.search.finishing import Finisher
from tosa_tools.support.declaring import with_keywords_of
from tosa_tools.support.errors import VerificationError, reporting_bugs
from tosa_tools.support.files import PathLike, remembering_pipes
from tosa_tools.support.garbage import rare_collections


@with_keywords_of(ConvertOptions)
@rare_collections()
@remembering_pipes()
def convert(model: PathLike | onnx.ModelProto, **keywords: Any) -> Model:
    """Lower an ONNX model to TOSA 1.0. `docs/reference/options.md` describes the keywords.

    The result has passed the validator. A `ConversionError` lists every reason why there is none.
    """
    options = ConvertOptions(**keywords)
    if options.verify and options.calibration is not None:
        from tosa_tools.data.folders import repeatable

        options = replace(options, calibration=repeatable(options.calibration))
    if options.html is not None:
        from tosa_tools.api.pages import check_page, files_of_onnx

        sources = *files_of_onnx(model), options.calibration, options.inputs
        check_page(options.html, sources, options.force)
    converted = _converted(model, options)
    if not options.verify:
        return converted
    from tosa_tools.serial.reader import read_graph

    # What must be verified is the file, so it is read back.
    converted = replace(converted, graph=read_graph(converted.to_bytes(), "the result"))
    gc.collect()  # The converted graph has cycles, and holds a second copy of the weights.
    return _verified(model, converted, options)


def _converted(model: PathLike | onnx.ModelProto, options: ConvertOptions) -> Model:
    if isinstance(model, onnx.ModelProto):
        source = Source(model, None)
    else:
        loaded = load_onnx(model, with_weights=False)
        source = Source(loaded, locate_external_data(loaded, model))
    passes = Passes(options.progress)
    if options.quantize:
        from tosa_tools.search.precisions import most_passes

        passes.expect(most_passes(options.quantize))
    with limited(Limits(options.budget)), reporting_bugs():
        prepared = prepare(source, options, passes)
        finisher = Finisher(prepared.whole, options, passes)
        choice = finisher.finish(_choose(prepared, source, options, passes, finisher))
    passes.finish()
    graph = choice.built.graph
    if graph.record and (accuracy := choice.accuracy):
        graph.record = replace(graph.record, snr_db=accuracy.snr_db, agreement=accuracy.agreement)
    labels = prepared.reference.labels if prepared.reference else None
    read = prepared.data.samples.preprocessing if prepared.data else ()
    converted = Model(
        graph,
        warnings=[*prepared.warnings, *choice.warnings, *choice.built.warnings],
        float_nodes=choice.built.float_nodes,
        precision=choice.precision,
        widened=choice.widened,
        fp32_nodes=choice.fp32_nodes,
        preprocessing=[*read, *(labels.notes if labels else ())],
        rewrites=list(choice.built.rewrites),
        cost=choice.cost,
        trials=choice.trials,
        alternatives=choice.alternatives,
        top1=choice.accuracy.top1 if choice.accuracy else None,
        is_known_valid=True,
    )
    if options.html is not None:
        from tosa_tools.api.pages import save_conversion

        save_conversion(converted, model, prepared, choice, options)
    return converted


def _choose(
    prepared: Prepared, source: Source, options: ConvertOptions, passes: Passes, finisher: Finisher
) -> Choice:
    if options.float16:
        from tosa_tools.search.float16 import choose_narrowing

        return choose_narrowing(prepared, passes)
    if options.quantize == "auto" and prepared.data:
        from tosa_tools.search.auto import AutoSearch

        return AutoSearch(prepared, source.model.graph, options, passes).choose(finisher)
    if options.quantize and prepared.data:
        from tosa_tools.search.precisions import choose_by_rule

        return choose_by_rule(prepared, source.model.graph, options, passes)
    return Choice(build(prepared.whole, GIVEN_SCALES if prepared.is_quantized else None))


def _verified(source: PathLike | onnx.ModelProto, model: Model, options: ConvertOptions) -> Model:
    from tosa_tools.api.diff import diff
    from tosa_tools.comparison.tolerance import FLOOR_DB

    # The comparison asks for no more accuracy than the conversion did.
    min_snr = options.required_snr if options.required_snr < FLOOR_DB else None
    data = options.calibration if options.inputs is None else options.inputs
    max_drop = options.max_drop if options.required_snr else None
    result = diff(
        source, model, inputs=data, progress=options.progress, min_snr=min_snr, max_drop=max_drop
    )
    model.verification = result
    if not result.ok:
        error = VerificationError(f"the result is refused: {result.refusal}", result.failures)
        error.verification, error.refused = result, model
        raise error
    return model
