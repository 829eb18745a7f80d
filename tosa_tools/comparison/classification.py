"""Compares a classifier's answers with the reference's, and with the labels."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tosa_tools.data.labels import Labels
from tosa_tools.metrics.top1 import Answers, top1_to_json
from tosa_tools.support.messages import Message

_MOST_CHANGED = 200


@dataclass(frozen=True, eq=False)
class Classification:
    answers: Answers
    labels: Labels
    samples: Sequence[str]
    max_drop: float | None = None

    @property
    def is_too_poor(self) -> bool:
        return self.max_drop is not None and round(self.answers.drop, 9) > self.max_drop

    @cached_property
    def doubts(self) -> list[Message]:
        """Say why the samples cannot vouch for the drop, or why their top-1 means little."""
        wanted, count = self.answers.wanted, self.answers.independent
        labels, points = self.labels, self.max_drop
        faults = labels.faults(wanted, points, count) if points else labels.wrong_order(wanted)
        return [Message(fault, "; ", remedy) for fault, remedy in faults]

    @property
    def summary(self) -> str:
        agreement = f"{self.answers.agreement:.1%} of the answers agree"
        return f"{agreement}; {top1}" if (top1 := self.answers.top1) else agreement

    def confusion(self, most: int) -> tuple[list[str], list[list[int]]]:
        """Count the file's answers by true class, for those classes that it gets wrong the most."""
        truth, got = self.answers.truth.ravel(), self.answers.got.ravel()
        pairs, wrong = Counter(zip(truth.tolist(), got.tolist(), strict=True)), truth != got
        errors = Counter([*truth[wrong].tolist(), *got[wrong].tolist()])
        shown = sorted(sorted({*truth.tolist(), *errors}, key=lambda x: (-errors[x], x))[:most])
        return [*map(self.labels.name, shown)], [[pairs[a, b] for b in shown] for a in shown]

    @property
    def changed_count(self) -> int:
        return int((self.answers.wanted != self.answers.got).any(1).sum())

    @property
    def changed(self) -> list[dict[str, Any]]:
        """List the first samples whose answer changed, each with the first such answer."""
        answers, found = self.answers, []
        differs = answers.wanted != answers.got
        for index in np.flatnonzero(differs.any(1))[:_MOST_CHANGED]:
            arrays = {"label": answers.labels, "onnx": answers.wanted, "tosa": answers.got}
            at = index, differs[index].argmax()
            named = {k: x if x is None else self.labels.name(int(x[at])) for k, x in arrays.items()}
            found.append({"sample": self.samples[index], **named})
        return found


def classification_to_json(classified: Classification | None) -> dict[str, Any]:
    changed = classified.changed if classified else []
    return top1_to_json(classified.answers.top1 if classified else None) | {"changed": changed}
