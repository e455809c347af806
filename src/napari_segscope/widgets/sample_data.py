"""File > Open Sample: the generated images, each with its truth."""

from collections.abc import Callable
from functools import partial
from typing import Any

from napari_segscope import catalog, samples
from napari_segscope.samples import Sample

LayerData = tuple[Any, dict[str, Any], str]


def sample_layers(sample: Sample, name: str) -> list[LayerData]:
    """A sample's image, and its truth hidden above it."""
    where = {} if sample.spacing is None else {"scale": sample.spacing, "units": "mm"}
    return [
        (sample.image, {"name": name, **where}, "image"),
        (sample.truth, {"name": f"{name} truth", "visible": False, **where}, "labels"),
    ]


def _open(name: str) -> list[LayerData]:
    return sample_layers(getattr(samples, name)(), name.replace("_", " "))


def __getattr__(name: str) -> Callable[[], list[LayerData]]:
    if name not in catalog.SAMPLES:
        raise AttributeError(name)
    return partial(_open, name)
