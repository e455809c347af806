"""Provide File > Open Sample, which opens a generated image with its ground truth."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import napari

from napari_segscope import catalog, samples
from napari_segscope.samples import HeadSample, Sample
from napari_segscope.warm_up import warm_up
from napari_segscope.widgets.adapters.class_style import style_of
from napari_segscope.widgets.adapters.scan_layers import LayerData, layer_data
from napari_segscope.widgets.adapters.scans import shared_to_patient


def sample_layers(sample: Sample, name: str) -> list[LayerData]:
    """Return the layer data of a sample's image, and of its ground truth, which is hidden."""
    if isinstance(sample, HeadSample):
        return _as_scans(sample, name)
    placement = {} if sample.spacing is None else {"scale": sample.spacing, "units": "mm"}
    return [
        (sample.image, {"name": name, **placement}, "image"),
        (
            sample.truth,
            {"name": f"{name} truth", "visible": False, **placement, **style_of({})},
            "labels",
        ),
    ]


def add_sample(viewer: Any, sample: Sample, name: str) -> list[Any]:
    """Add a sample's image and truth to a viewer, and return the two layers."""
    layers = sample_layers(sample, name)
    return [getattr(viewer, f"add_{kind}")(data, **options) for data, options, kind in layers]


def _as_scans(sample: HeadSample, name: str) -> list[LayerData]:
    """Return a head as if it were read from files, because the atlas needs its orientation."""
    viewer = napari.current_viewer()
    scan = replace(sample.scan, name=name)
    place = None if viewer is None else shared_to_patient(viewer.layers)
    if hasattr(viewer, "window"):
        from napari_segscope.widgets.panels.orientation import show_orientation

        show_orientation(viewer)
    truth = scan.with_labels(sample.truth, sample.kind, sample.classes)
    data, options, kind = layer_data(replace(truth, name=f"{name} truth"), place)
    return [layer_data(scan, place), (data, options | {"visible": False}, kind)]


def _open(name: str) -> list[LayerData]:
    warm_up()
    # A FLAIR scan is recognised by its name.
    title = "FLAIR phantom" if name == "lesion_phantom" else name.replace("_", " ")
    return sample_layers(getattr(samples, name)(), title)


def __getattr__(name: str) -> Callable[[], list[LayerData]]:
    """Return the function that opens the sample with this name."""
    if name not in catalog.SAMPLES:
        raise AttributeError(name)
    return partial(_open, name)
