"""Collects what the reader skipped and how it preprocessed files, and puts that into words."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path

from tosa_tools.data.coercion import Expected
from tosa_tools.data.contents import LazyArray
from tosa_tools.data.dataset import DESCRIPTIVE, KEYWORDS, Dataset
from tosa_tools.data.samples import Samples
from tosa_tools.support.errors import UsageError, abridged
from tosa_tools.support.messages import Message, Option

_MOST_WARNINGS = 20


class Notes:
    def __init__(self) -> None:
        self._warnings: list[str] = []
        self._skipped_files: dict[tuple[Path, str], list[Path]] = defaultdict(list)
        self._spare_arrays: set[str] = set()
        self._preprocessed: Counter[tuple[str, str, str]] = Counter()  # By input, kind and steps.
        self._kinds: Counter[str] = Counter()
        self._first_seen: dict[tuple[str, str], tuple[Path, str]] = {}

    def warn(self, text: str) -> None:
        self._warnings.append(text)

    def skip_file(self, path: Path, folder: Path, is_data: bool) -> None:
        reason = "as they are not like its samples" if is_data else "as they are no data files"
        self._skipped_files[folder, reason].append(path.relative_to(folder))

    def skip_array(self, name: str, source: str, role: str, known: Collection[str]) -> None:
        """Warn of a spare array, once for all the files that have it."""
        if name in self._spare_arrays:
            return
        self._spare_arrays.add(name)
        is_shown = len(self._warnings) < _MOST_WARNINGS
        close = get_close_matches(name, known, n=1) if is_shown else []
        hint = f"; did you mean '{close[0]}'?" if close else ""
        self._warnings.append(f"skipped '{name}' in {source}: the model has no such {role}{hint}")

    def add_file(self, data: LazyArray, kind: str, path: Path, port: Expected) -> None:
        """Record a file's preprocessing, and refuse it if it disagrees with an earlier file."""
        self._warnings += data.warnings
        self._preprocessed[f"{port.role} '{port.name}'", kind, data.preprocessing] += 1
        self._kinds[kind] += 1
        for topic, fact in data.must_agree.items():
            first, usual = self._first_seen.setdefault((port.name, topic), (path, fact))
            if fact != usual:
                fix = ["choose with ", Option("columns")] if kind == "table" else ["resample one"]
                raise UsageError(Message(f"{first} {usual}, but {path} {fact}; ", *fix))

    @contextmanager
    def checking_keywords(self, dataset: Dataset) -> Iterator[None]:
        """Refuse preprocessing that applies to no file that is read within this block."""
        before = self._kinds.copy()
        yield
        for keyword, kinds in KEYWORDS.items():
            if getattr(dataset, keyword) is None or (self._kinds - before).keys() & kinds:
                continue
            reason = f" is not applied to this data, which has no {' or '.join(kinds)}"
            if keyword not in DESCRIPTIVE:
                advice = "; save the values as the model takes them, and leave it out"
                raise UsageError(Message(Option(keyword), reason, advice))
            self._warnings.append(Message(Option(keyword), reason))

    def warnings(self) -> tuple[str, ...]:
        every = [
            f"skipped {len(files)} file(s) in {folder}, {reason}: {abridged(files)}"
            for (folder, reason), files in self._skipped_files.items()
        ]
        every += dict.fromkeys(self._warnings)
        if (more := len(every) - _MOST_WARNINGS) > 0:
            every[_MOST_WARNINGS:] = [f"there are {more} more warnings about the data"]
        return tuple(every)

    def attach(self, samples: Samples) -> Samples:
        preprocessing = tuple(
            f"{port}, from {count} {kind}{'s' if count > 1 else ''}: {steps}"
            for (port, kind, steps), count in self._preprocessed.items()
        )
        return replace(samples, warnings=self.warnings(), preprocessing=preprocessing)

    def explain(self, fault: str) -> UsageError:
        """Return an error for missing data, with the warnings, which may say where it went."""
        return UsageError(Message(fault, *(part for x in self.warnings() for part in ("\n  ", x))))
