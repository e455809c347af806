"""The type that every generator of sample data returns."""

from dataclasses import dataclass

from napari_segscope.core.parameters import Array


@dataclass(frozen=True)
class Sample:
    """A generated image and the labels it was made from."""

    image: Array
    truth: Array
    spacing: tuple[float, ...] | None = None
    """Millimetres per pixel along each axis, where the image has a physical size."""
