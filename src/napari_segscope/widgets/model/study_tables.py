"""Keeping the study's tables true of the labels on disk, while a review goes on."""

import math
import time
from contextlib import suppress
from functools import partial

from napari_segscope.core.errors import SegscopeError
from napari_segscope.study.batch.summary import Summary
from napari_segscope.study.review import Review
from napari_segscope.widgets.model.background import BackgroundJob

# The larger a study is, the longer its tables take, and so the longer the pause that they wait for.
# These seconds are many times what the writing takes, which keeps that a small part of the work.
_LEAST_PAUSE = 5.0
_PAUSE_PER_INPUT = 0.25
_PAUSE_PER_OBJECT = 0.002
_PAUSE_PER_PIXEL = 2e-6


class StudyTables:
    """Writes them once the reviewer has paused for long enough, and at the end."""

    def __init__(self, review: Review) -> None:
        self._review = review
        # These inputs' rows are out of date, and each has this many pixels to measure.
        self._touched: dict[str, int] = {}
        self._is_outdated = review.has_outdated_tables
        self._due = time.monotonic() + self._pause() if self._is_outdated else math.inf
        self._job: BackgroundJob[Summary] | None = None

    @property
    def busy(self) -> bool:
        """Whether they are being written, or are just about to be."""
        return self._job is not None or time.monotonic() >= self._due

    def touch(self, name: str, n_pixels: int) -> None:
        """Note that an input's labels or verdict have been saved."""
        self._cancel()
        self._touched[name] = n_pixels
        self._is_outdated = True
        self._due = time.monotonic() + self._pause()

    def hurry(self) -> None:
        """Write them without waiting for a pause."""
        if self._is_outdated:
            self._due = time.monotonic()

    def poll(self) -> bool:
        """Start or end the writing when it is time. Returns whether they have just been written.

        After a failure, which it raises, they wait for the next change or for the end.
        """
        if time.monotonic() >= self._due:
            self._cancel()
            self._due = math.inf
            self._job = BackgroundJob(partial(self._review.survey, sorted(self._touched)))
        if self._job is None or not self._job.future.done():
            return False
        job = self._job
        self._job = None
        job.future.result()
        self._touched.clear()
        self._is_outdated = False
        return True

    def finish(self) -> None:
        """Write them now, if they are out of date."""
        self._cancel()
        if self._is_outdated:
            # The labels are saved, and the next survey catches up.
            with suppress(SegscopeError):
                self._review.survey(sorted(self._touched))

    def _pause(self) -> float:
        items = self._review.items.values()
        return (
            _LEAST_PAUSE
            + _PAUSE_PER_INPUT * len(items)
            + _PAUSE_PER_OBJECT * sum(item.n_objects for item in items)
            + _PAUSE_PER_PIXEL * sum(self._touched.values())
        )

    def _cancel(self) -> None:
        if self._job is not None:
            self._job.cancel()
            self._job = None
