"""Counts the passes over the samples, so that one progress bar covers them all."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tosa_tools.data.samples import Progress


class Passes:
    def __init__(self, progress: "Progress | None") -> None:
        self._progress, self._samples = progress, 0
        self._started = self._expected = 0

    def expect(self, passes: int, samples: int | None = None) -> None:
        """Add to the most passes that there will be."""
        self._expected += passes
        self._samples = samples or self._samples

    def start(self, is_expected: bool = True) -> "Progress":
        """Return the progress of one more pass, as part of the whole."""
        earlier = self._started * self._samples
        self._started += 1
        self._expected += not is_expected
        return lambda done, total: self._report(earlier + done * self._samples // total)

    def finish(self) -> None:
        """Complete the progress, if fewer passes were needed than might have been."""
        if self._started < self._expected:
            self._report(self._expected * self._samples)

    def _report(self, done: int) -> None:
        if self._progress:
            self._progress(done, max(self._expected, self._started) * self._samples)
