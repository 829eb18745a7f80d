"""Implements `diff`, which compares a TOSA file with a reference and returns the result."""

import os
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import onnx

from tosa_tools.api.executors import executor_factory, is_firmware, load_firmware
from tosa_tools.api.model import Model, as_model
from tosa_tools.api.pages import check_page, title
from tosa_tools.comparison.comparing import compare
from tosa_tools.comparison.pairing import Pair, with_firmware, with_onnx, with_saved, with_tosa
from tosa_tools.comparison.result import Result
from tosa_tools.data.formats import SUFFIXES
from tosa_tools.data.reader import Sources
from tosa_tools.frontend.reading.external_data import external_files, locate_external_data
from tosa_tools.frontend.reading.loading import load_onnx
from tosa_tools.ir.graph import Graph
from tosa_tools.options import DiffOptions
from tosa_tools.reference.repro import check_folder
from tosa_tools.runtime.executors import BuiltinExecutor, Executor, ExecutorFactory
from tosa_tools.runtime.windows import WindowExecutor, is_streamed, unrolled
from tosa_tools.support.declaring import with_keywords_of
from tosa_tools.support.errors import UsageError, wrong_option
from tosa_tools.support.files import PathLike, identify, is_pipe, read_file, remembering_pipes
from tosa_tools.support.messages import Message, Option

Compared = onnx.ModelProto | Model | Sources
_ONNX_AS_JSON = re.compile(rb'(\xef\xbb\xbf)?\s*\{\s*"ir(_v|V)ersion"')


@with_keywords_of(DiffOptions)
@remembering_pipes()
def diff(reference: Compared, candidate: Compared, **keywords: Any) -> Result:
    """Run the reference and the candidate on `inputs`, or on seeded random ones, and compare them.

    One of the two is a TOSA file. The other is an ONNX model, a TOSA file, saved outputs, or the
    TFLite file that Vela made of it.
    """
    options = DiffOptions(**keywords)
    make_executor = executor_factory(options)
    first, second, folder = _open(reference), _open(candidate), None
    sources: list[object] = [reference, candidate, options.inputs]
    if isinstance(first, onnx.ModelProto) and isinstance(reference, str | os.PathLike):
        sources += external_files(first, reference) if options.html else ()
        folder = locate_external_data(first, reference)
    if options.html is not None:
        check_page(options.html, sources, options.force)
    if is_firmware(first) or is_firmware(second):
        pair = _pair_with_firmware(first, second, options)
    else:
        pair = _pair(first, folder, second, make_executor)
    if pair.saved is not None and (options.layers or options.save_repro is not None):
        raise wrong_option("layers", "it needs two models; saved outputs have no layers")
    if options.save_repro is not None:
        if pair.source is None:
            reason = "it cuts a node out of the ONNX model, so give that first"
            raise wrong_option("save_repro", reason)
        check_folder(Path(options.save_repro), sources, options.force)
    result = compare(pair, options)
    if options.html is not None:
        from tosa_tools.report.comparison import facts_of
        from tosa_tools.report.saving import save_page

        facts = facts_of(result, title(reference), title(candidate))
        save_page("comparison.html", facts, sources, options.html)
    return result


def _pair(first: Compared, folder: Path | None, second: Compared, make: ExecutorFactory) -> Pair:
    if isinstance(second, Model):
        if isinstance(first, onnx.ModelProto):
            return with_onnx(first, folder, *_on_windows(second.graph, make))
        if isinstance(first, Model):
            reference = unrolled(first.graph) if is_streamed(first.graph) else first.graph
            return with_tosa(reference, *_on_windows(second.graph, make))
        return with_saved(first, second.graph, make(second.graph))
    if not isinstance(first, Model):
        raise UsageError("one of the two must be a TOSA file, and neither is")
    if isinstance(second, onnx.ModelProto):
        raise UsageError("give the ONNX model first, then the TOSA file")
    pair = with_saved(second, first.graph, make(first.graph))
    return replace(pair, reference=pair.candidate, candidate=pair.reference)


def _on_windows(graph: Graph, make: ExecutorFactory) -> tuple[Graph, Executor]:
    """Return a graph that takes whole windows, and what runs it. A device runs the step itself."""
    executor = make(graph)
    if not is_streamed(graph):
        return graph, executor
    window = unrolled(graph)
    is_ours = isinstance(executor, BuiltinExecutor)
    return window, make(window) if is_ours else WindowExecutor(executor, graph)


def _pair_with_firmware(first: Compared, second: Compared, options: DiffOptions) -> Pair:
    if not (isinstance(first, Model) and is_firmware(second)):
        start = "give the TOSA file first, then its TFLite file. To compare firmware with an ONNX "
        start += "model, give the ONNX model and the TOSA file, and add "
        raise UsageError(Message(start, Option("executor", "ethos-u55-128")))
    if options.layers:
        raise wrong_option("layers", "firmware has no layers to compare")
    return with_firmware(*load_firmware(second, options, first.graph))


def _open(source: Compared) -> Compared:
    """Load `source` if it names a model, and validate a TOSA model.

    Anything else is firmware or saved outputs.
    """
    if isinstance(source, str | os.PathLike):
        if is_firmware(source):
            return os.fspath(source)
        if _is_onnx_path(source):
            return load_onnx(source)
        source = as_model(source) if _is_tosa_path(source) else os.fspath(source)
    if isinstance(source, Model):
        source.require_valid()
    return source


def _kind(path: PathLike) -> str | None:
    return identify(read_file(path)) if os.path.isfile(path) or is_pipe(path) else None


def _is_tosa_path(path: PathLike) -> bool:
    kind = _kind(path)
    return kind == "a TOSA file" or (Path(path).suffix == ".tosa" and kind != "an ONNX model")


def _is_onnx_path(path: PathLike) -> bool:
    """Return whether a path is neither a TOSA file nor data.

    Unrecognised files count as ONNX, so that the ONNX reader reports what is wrong with them.
    """
    is_data = Path(path).suffix.lower() in SUFFIXES or _kind(path) == "a numpy array"
    if is_data and os.path.isfile(path) and _ONNX_AS_JSON.match(read_file(path)[:64]):
        return True
    is_data |= is_pipe(path) and _kind(path) == "a zip archive"
    is_folder = os.path.isdir(path) or os.path.isdir(os.fspath(path).rpartition("=")[2])
    return not (is_data or is_folder or _is_tosa_path(path))
