"""Keep a study's tables up to date with the labels on disk during a review.

A study is the folder of images under review. `Review.survey` measures the inputs that have changed,
and writes the tables.
"""

import math
import time
from contextlib import suppress
from functools import partial

from napari_segscope.core.errors import SegscopeError
from napari_segscope.study.batch.summary import Summary
from napari_segscope.study.review import Review
from napari_segscope.widgets.model.background import BackgroundJob

# The tables are written after a pause in the reviewer's work, which is the sum of the four terms
# below, in seconds. Each term is many times what the writing takes, so that writing stays a small
# part of the work.
_LEAST_PAUSE = 5.0
_PAUSE_PER_INPUT = 0.25
_PAUSE_PER_OBJECT = 0.002
_PAUSE_PER_PIXEL = 2e-6


class StudyTables:
    """The object writes the tables once the reviewer has paused long enough, and at the end."""

    def __init__(self, review: Review) -> None:
        self._review = review
        # The rows of these inputs are out of date. Each value is the input's number of pixels.
        self._changed_inputs: dict[str, int] = {}
        self._is_outdated = review.has_outdated_tables
        self._due = time.monotonic() + self._pause() if self._is_outdated else math.inf
        self._job: BackgroundJob[Summary] | None = None

    @property
    def busy(self) -> bool:
        """Return whether the tables are being written, or are due to be written now."""
        return self._job is not None or time.monotonic() >= self._due

    def touch(self, name: str, n_pixels: int) -> None:
        """Note that an input's labels or verdict have been saved.

        `n_pixels` is the size of the input. It only lengthens the pause before the next writing.
        """
        self._cancel()
        self._changed_inputs[name] = n_pixels
        self._is_outdated = True
        self._due = time.monotonic() + self._pause()

    def hurry(self) -> None:
        """Write outdated tables at the next poll, without waiting for a pause."""
        if self._is_outdated:
            self._due = time.monotonic()

    def poll(self) -> bool:
        """Start or finish writing when it is time. Return whether the tables were just written.

        A failure is raised, and the tables then wait for the next change or for the end.
        """
        if time.monotonic() >= self._due:
            self._cancel()
            self._due = math.inf
            self._job = BackgroundJob(partial(self._review.survey, sorted(self._changed_inputs)))
        if self._job is None or not self._job.future.done():
            return False
        job = self._job
        self._job = None
        job.future.result()
        self._changed_inputs.clear()
        self._is_outdated = False
        return True

    def finish(self) -> None:
        """Write the tables now, if they are out of date."""
        self._cancel()
        if self._is_outdated:
            # A failure is harmless here, because the labels are saved and the next survey catches
            # up.
            with suppress(SegscopeError):
                self._review.survey(sorted(self._changed_inputs))

    def _pause(self) -> float:
        items = self._review.items.values()
        return (
            _LEAST_PAUSE
            + _PAUSE_PER_INPUT * len(items)
            + _PAUSE_PER_OBJECT * sum(item.n_objects for item in items)
            + _PAUSE_PER_PIXEL * sum(self._changed_inputs.values())
        )

    def _cancel(self) -> None:
        if self._job is not None:
            self._job.cancel()
            self._job = None
