"""Turns the samples' labels into a classifier's classes, and finds what is wrong with them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from tosa_tools.data.samples import Label
from tosa_tools.data.tables.columns import comparable
from tosa_tools.metrics.classifier import Classifier
from tosa_tools.metrics.top1 import fewest_samples
from tosa_tools.spec.types import Array
from tosa_tools.support.errors import UsageError, abridged, wrong_option
from tosa_tools.support.messages import Message, Option

Fault = tuple[str, str]  # What is wrong, and its remedy.
_FEWEST_TELLING = 4  # Samples of a class that show which answer it usually gets.
_GIVE_NAMES = Message("name the model's classes in their order with ", Option("classes"))


@dataclass(frozen=True, eq=False)
class Labels:
    classifier: Classifier
    values: Array | None  # The class of each [sample, answer], if the samples have labels.
    names: Sequence[str] = ()  # Of the classes, if they have any.
    notes: tuple[str, ...] = ()

    def name(self, answer: int) -> str:
        return dict(zip(self.classifier.classes, self.names, strict=False)).get(answer, f"{answer}")

    def _listed(self, answers: Sequence[int]) -> str:
        return abridged(f"'{self.name(x)}'" if self.names else x for x in answers)

    def faults(self, wanted: Array, max_drop: float, independent: float) -> list[Fault]:
        """Say why samples with these answers of the reference cannot vouch for such a drop."""
        faults = [*self._missing_classes(wanted), *self.wrong_order(wanted)]
        if independent >= (fewest := fewest_samples(max_drop, self.classifier.size)):
            return faults
        count = (
            f"{independent:.0f} different samples cannot vouch for a drop of {max_drop:g} points"
        )
        return [(count, f"that takes at least {fewest}, and more if answers change"), *faults]

    def _missing_classes(self, wanted: Array) -> Iterator[Fault]:
        """Find the classes that never occur. A model may have a few that it never answers."""
        classes, remedy = self.classifier.classes, "add samples of every class"
        missing = np.setdiff1d(classes, wanted if self.values is None else self.values).tolist()
        if self.values is not None and missing:
            yield f"no sample has the label {self._listed(missing)}", remedy
        elif 2 * len(missing) >= len(classes) > 0:
            yield f"no sample gets the answer {self._listed(missing)}", remedy

    def wrong_order(self, wanted: Array) -> Iterator[Fault]:
        """Find labels that are numbered otherwise than the model's classes. They hide any drop."""
        if self.values is None:
            return
        counts, usual = Counter(self.values.ravel().tolist()), dict[int, int]()
        pairs = Counter(zip(self.values.ravel().tolist(), wanted.ravel().tolist(), strict=True))
        for (label, answer), count in pairs.items():
            if counts[label] >= _FEWEST_TELLING and 2 * count > counts[label] and label != answer:
                usual[label] = answer
        # A model may mistake one class for another, but it does not swap them.
        if swapped := sorted(label for label, answer in usual.items() if answer in usual):
            first = f"{self._listed(swapped[:1])} the answer {self._listed([usual[swapped[0]]])}"
            yield f"the labels seem mixed up: the model gives most samples of {first}", _GIVE_NAMES
            return
        answered = Counter(wanted.ravel().tolist())
        chance = sum(count * answered[label] for label, count in counts.items()) / wanted.size**2
        right = float((wanted == self.values).mean())
        if len(counts) > 1 and right < chance + 2 * np.sqrt(chance * (1 - chance) / wanted.size):
            fault = f"the model gets only {right:.0%} of the labels right, as guessing would"
            yield fault, "check the labels and the preprocessing"


def read_labels(
    given: Sequence[Label | None],
    classifier: Classifier | None,
    names: Sequence[str],
    is_asked: bool,
) -> tuple[Labels | None, list[str]]:
    """Return the labels of a classifier, and warnings. `is_asked` says that it must be one.

    Sub-folders may only sort the data, so their names count if they look like the classes.
    """
    if classifier is None:
        if is_asked:
            raise UsageError("the model's first output gives no class")
        return None, []
    if names and len(names) != len(classifier.classes):
        count = f"output '{classifier.output}' has {len(classifier.classes) or 'no known'} classes"
        raise wrong_option("classes", f"it has {len(names)} names, but {count}")
    if len({*map(comparable, names)}) < len(names):
        raise wrong_option("classes", "it has a name twice")
    is_asked |= bool(names)
    found = [label for label in given if label is not None]
    are_folders, warnings = all(isinstance(label, str) for label in found), list[str]()
    try:
        if found and len(found) < len(given):
            raise _NoClasses(f"only {len(found)} of the {len(given)} samples have one")
        if found and (is_asked or classifier.is_likely or not are_folders):
            is_guess = are_folders and not is_asked
            return _as_classes([*map(np.asarray, found)], classifier, names, is_guess), []
    except _NoClasses as reason:
        if is_asked:
            raise UsageError(Message("the labels cannot be used: ", *reason.args)) from None
        warnings += [] if are_folders else [Message("skipped the labels: ", *reason.args)]
    return Labels(classifier, None, names) if is_asked or classifier.is_likely else None, warnings


class _NoClasses(Exception):
    """The labels are of another kind, such as a regressor's targets."""


def _as_classes(
    labels: list[Array], classifier: Classifier, names: Sequence[str], is_guess: bool
) -> Labels:
    classes, rows = classifier.classes, [_flat(label, classifier) for label in labels]
    words, places = np.unique(
        np.concatenate([row.astype(str) for row in rows]), return_inverse=True
    )
    numbers, notes = [*map(_whole_number, words.tolist())], list[str]()
    if any(row.dtype.kind == "f" for row in rows) and None in numbers:
        raise _NoClasses("they are no whole numbers, so they name no classes")
    if not (names or any(x is not None for x in numbers)):
        names = sorted({comparable(word): word for word in words.tolist()}.values())
        if len(names) != len(classes):
            count = f"{len(names)} names ({abridged(names, 4)}) for {len(classes) or 'its'} classes"
            raise _NoClasses(f"they are {count}; ", _GIVE_NAMES)
        notes = [f"labels, as classes in alphabetical order: {abridged(names)}"]
    by_name = dict(zip(map(comparable, names), classes, strict=False))
    found = [by_name.get(comparable(word), x) for word, x in zip(words, numbers, strict=True)]
    misfits = [
        w for w, x in zip(words, found, strict=True) if x is None or (classes and x not in classes)
    ]
    if misfits and ((is_guess and 2 * len(misfits) > len(words)) or classifier.threshold == 0):
        raise _NoClasses(f"'{misfits[0]}' is no class of output '{classifier.output}'")
    if misfits:
        known = f"'{classifier.output}', whose classes are {abridged(names or classes)}"
        raise UsageError(f"the label '{misfits[0]}' fits no class of output {known}")
    return Labels(classifier, np.array(found)[places].reshape(len(rows), -1), names, (*notes,))


def _flat(label: Array, classifier: Classifier) -> Array:
    """Return one label for each answer, from labels that may be one-hot."""
    count = len(classifier.classes)
    if label.size == classifier.size:
        return label.ravel().astype(np.uint8 if label.dtype.kind == "b" else label.dtype)
    if label.dtype.kind in "biuf" and label.size == classifier.size * count:
        rows = label.reshape(-1, count)
        if ((rows == 1).sum(1) == 1).all() and ((rows != 0).sum(1) == 1).all():
            return np.asarray(np.take(classifier.classes, rows.argmax(1)))
    answers = f"output '{classifier.output}' gives {classifier.size} answer(s)"
    raise _NoClasses(f"each sample has {label.size}, but {answers}")


def _whole_number(word: str) -> int | None:
    try:
        number = float(word)
    except ValueError:
        return None
    return int(number) if number.is_integer() and abs(number) < 2**53 else None
