"""The base class of every method's result."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import cached_property
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from napari_segscope.core.kinds import Kind, LabelClass
from napari_segscope.core.parameters import Array

# Reading a file imports this module, and should not wait for pandas.
if TYPE_CHECKING:
    import pandas as pd


class Result(ABC):
    """Labels, a table with one row for each label, and a report of how they were made."""

    extras: ClassVar[Mapping[str, str]] = MappingProxyType({})
    """Attributes that hold further images, with their titles. Widgets offer them as layers."""

    kind: Kind
    report: dict[str, Any]
    """Plain data: `method`, `version`, `parameters`, any `notes`, and what else the method has to
    tell. A method lists under `parameters` only the values that it chose itself."""
    like: Any = None
    """The `Scan` on whose grid the labels lie, if the method was given a scan."""
    kept: Mapping[str, "Result"] = MappingProxyType({})
    """The other results that a recipe's steps named, such as "nuclei"."""

    @property
    @abstractmethod
    def labels(self) -> Array:
        """The labels, in the image's spatial shape; 0 outside the mask."""

    @abstractmethod
    def table_of(self, labels: ArrayLike) -> "pd.DataFrame":
        """Return the table for other labels of the same image, such as corrected ones."""

    @property
    @abstractmethod
    def outcome(self) -> str:
        """One or two sentences that say what the run found."""

    @cached_property
    def table(self) -> "pd.DataFrame":
        """A table with one row for each label, whose id is in the column `label`."""
        return self.table_of(self.labels)

    @property
    def levels(self) -> tuple[Array, ...]:
        """Coarser copies of labels that are too large to show whole."""
        return ()

    @property
    def named_classes(self) -> dict[int, LabelClass]:
        """The names, and perhaps colours, that the method gives its labels."""
        return {}

    @property
    def summary(self) -> str:
        """The outcome and any notes, for a status line."""
        return " ".join([self.outcome, *self.report.get("notes", ())])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.labels, dtype, copy=copy)


def stop_report(iterations: int, converged: bool) -> dict[str, Any]:
    """Return the part of a report that says when an iteration stopped, and why."""
    return {"iterations": iterations, "stopped": "converged" if converged else "reached the limit"}


def stop_sentence(report: Mapping[str, Any]) -> str:
    """Return a `stop_report` as a sentence."""
    passes = report["iterations"]
    return f"{report['stopped'].capitalize()} after {passes} {'pass' if passes == 1 else 'passes'}."
