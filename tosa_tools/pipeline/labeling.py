"""Gives a classifier's reference its labels, and refuses those that cannot vouch for a drop."""

from dataclasses import replace

from tosa_tools.data.labels import read_labels
from tosa_tools.options import ConvertOptions
from tosa_tools.pipeline.calibration_data import CalibrationData
from tosa_tools.pipeline.evaluate import Reference
from tosa_tools.runtime.classifiers import classifier_of
from tosa_tools.runtime.ports import Signature
from tosa_tools.support.messages import Message


def with_labels(
    reference: Reference, data: CalibrationData, options: ConvertOptions
) -> tuple[Reference, CalibrationData]:
    classifier = classifier_of(Signature.of(reference.graph), reference.roles)
    given, points = [sample.label for sample in data.samples], options.max_drop
    labels, warnings = read_labels(given, classifier, options.classes, bool(points))
    reference = replace(reference, labels=labels)
    if labels and points:
        data = data.with_faults(labels.faults(reference.answers, points, reference.independent))
    elif labels:
        warnings += (
            Message(x, "; ", remedy) for x, remedy in labels.wrong_order(reference.answers)
        )
    return reference, replace(data, warnings=(*data.warnings, *warnings))
