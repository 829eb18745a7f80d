"""Collects a classifier's answers while the two models run."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from tosa_tools.comparison.classification import Classification
from tosa_tools.comparison.pairing import Pair
from tosa_tools.comparison.result import Result
from tosa_tools.data.labels import Labels, read_labels
from tosa_tools.data.samples import Sample, Samples
from tosa_tools.metrics.roles import OutputRoles
from tosa_tools.metrics.top1 import Answers
from tosa_tools.options import DiffOptions
from tosa_tools.runtime.classifiers import classifier_of
from tosa_tools.spec.types import Array


@dataclass
class Tally:
    labels: Labels | None
    warnings: list[str]
    max_drop: float | None
    _rows: list[tuple[str, Array, Array]] = field(default_factory=list)
    _distinct: set[bytes] = field(default_factory=set)

    def add(self, sample: Sample, wanted: Mapping[str, Array], got: Mapping[str, Array]) -> None:
        if self.labels is None:
            return
        classifier = self.labels.classifier
        if wanted[classifier.output].shape != got[classifier.output].shape:
            self.labels = None  # The output's own verdict says so.
            return
        answers = (classifier.answers(x[classifier.output]) for x in (wanted, got))
        self._rows.append((sample.name, next(answers), next(answers)))
        self._distinct.add(sample.digest())

    def added_to(self, result: Result) -> Result:
        if (labels := self.labels) is None:
            return replace(result, warnings=[*result.warnings, *self.warnings])
        names, wanted, got = zip(*self._rows, strict=True)
        arrays = np.array(wanted), np.array(got), labels.values
        answers = Answers(labels.classifier.output, *arrays, len(self._distinct))
        classified = Classification(answers, labels, names, self.max_drop)
        warnings = [*result.warnings, *self.warnings, *classified.doubts]
        return replace(result, classified=classified, warnings=warnings)


def start_tally(
    pair: Pair, samples: Samples, roles: Mapping[str, OutputRoles], options: DiffOptions
) -> tuple[Pair, Tally]:
    """Also return the pair without decibels for an output whose top-1 is judged instead."""
    compared = {name: each for name, each in roles.items() if name in pair.policies}
    classifier, given = classifier_of(pair.signature, compared), [x.label for x in samples]
    is_labeled = any(label is not None for label in given)
    names = options.classes or pair.signature.record.classes * is_labeled
    labels, warnings = read_labels(given, classifier, names, bool(options.max_drop))
    if labels and options.max_drop and options.min_snr is None:
        policy = replace(pair.policies[name := labels.classifier.output], min_snr=0)
        pair = replace(pair, policies=pair.policies | {name: policy})
    return pair, Tally(labels, warnings, options.max_drop)
