"""The marks of settings that are areas or volumes, and how those go with the unit of length."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from napari_segscope.core.parameters import Length


@dataclass(frozen=True)
class PowerOfLength(Length):
    """Marks a setting such as an area, which a form converts by a power of the unit's factor."""

    power: Callable[[Mapping[str, Any], int], int]
    """From all the settings and the number of spatial axes."""


SIZE = PowerOfLength(lambda _, n_axes: n_axes)
"""An area in 2D and a volume in 3D."""
