"""What every method returns."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, ClassVar

import pandas as pd

from napari_segscope.core.parameters import Array


class Result(ABC):
    """Labels, a table with a row a label, and a report of how they were made."""

    extras: ClassVar[Mapping[str, str]] = MappingProxyType({})
    """Attributes that hold further images, with their titles. Widgets offer them as layers."""

    report: dict[str, Any]
    """Plain data: `method`, `version`, `parameters`, `iterations`, `stopped`, and what else the
    method has to tell. A method lists under `parameters` only the values that it chose itself."""

    @property
    @abstractmethod
    def labels(self) -> Array:
        """The labels, in the image's spatial shape; 0 outside the mask."""

    @property
    @abstractmethod
    def table(self) -> pd.DataFrame:
        """A row a label, with the label in the column `label`."""

    @property
    def summary(self) -> str:
        """One sentence on the run, for a status line."""
        passes = self.report["iterations"]
        stopped = self.report["stopped"].capitalize()
        return f"{stopped} after {passes} {'pass' if passes == 1 else 'passes'}."


def stop_report(iterations: int, converged: bool) -> dict[str, Any]:
    """The part of a report that says when an iteration stopped, and why."""
    return {"iterations": iterations, "stopped": "converged" if converged else "reached the limit"}
