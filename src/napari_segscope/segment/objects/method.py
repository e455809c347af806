"""Objects on an unevenly lit ground."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Annotated, Literal

import numpy as np
from annotated_types import Ge
from pydantic import PositiveFloat

from napari_segscope.core import progress
from napari_segscope.core.declare import declared
from napari_segscope.core.errors import SegscopeError, require_memory
from napari_segscope.core.parameters import Basic, ChannelAxis, Image, Length, Mask, Spacing
from napari_segscope.core.prepared_image import PreparedImage
from napari_segscope.ndimage.cracks import crack_like
from napari_segscope.ndimage.impulse_noise import Neighbourhoods
from napari_segscope.segment.objects.background import Frame
from napari_segscope.segment.objects.blobs import Blobs
from napari_segscope.segment.objects.foreground import Outlines, Sizes, estimate_sizes
from napari_segscope.segment.objects.result import Objects

_BYTES_PER_PIXEL = 20


@declared
def objects(
    image: Image,
    *,
    polarity: Annotated[Literal["bright", "dark"], Basic()] = "bright",
    mask: Mask = None,
    spacing: Spacing = None,
    channel_axis: ChannelAxis = "auto",
    stack_axis: int | None = None,
    size: Annotated[PositiveFloat | None, Basic(), Length()] = None,
    split: Annotated[bool, Basic()] = True,
    significance: Annotated[float, Ge(1)] = 6.0,
    smallest: Annotated[PositiveFloat | None, Length()] = None,
    largest: Annotated[PositiveFloat | None, Length()] = None,
) -> Objects:
    """Find and number bright or dark objects, such as nuclei or defects, under uneven lighting.

    It takes the lighting out, keeps what stands clear of the ground's noise and texture, outlines
    each thing at about half its own height, drops specks and parts objects that touch. It uses the
    luminance of colours, and the first of other channels.

    Parameters
    ----------
    polarity
        Whether the objects are brighter or darker than their ground.
    stack_axis
        Treat the image as separate slices or frames along this axis. Each has objects of its own,
        and the numbers run on. The first axis of a 4D image always is one.
    size
        The width of a typical object, in the units of the spacing. By default it is estimated.
    split
        Part touching objects at the neck between them.
    significance
        How many standard deviations of the bare ground an object must stand out by. Lower finds
        fainter objects. Up to twice this, only those that rival the clearest one count.
    smallest
        Objects smaller than a round one of this width are specks. By default a quarter of the size.
    largest
        Anything wider than this is lighting. By default three times the size, or enough for the
        widest object.

    Examples
    --------
    >>> from napari_segscope import samples
    >>> found = objects(samples.cracked_tile().image, polarity="dark")
    >>> found.summary
    'Found 2 objects.'
    >>> crack, blowhole = found.table["length"]
    >>> crack > 200, blowhole < 20
    (True, True)
    """
    if smallest and largest and smallest > largest:
        raise SegscopeError(
            f"smallest is {smallest} but largest only {largest}; swap or clear them."
        )
    picture = PreparedImage(image, mask, spacing, channel_axis, stack_axis, spare=crack_like)
    require_memory(_BYTES_PER_PIXEL * picture.blocks[0].inside.size)
    sign, noise = (1 if polarity == "bright" else -1), Neighbourhoods.of(picture).noise
    pixel = min(picture.grid.spacing)

    def frames(stage: str) -> Iterator[tuple[int, Frame]]:
        for index, block in enumerate(picture.blocks):
            progress.report(stage, index / len(picture.blocks))
            if block.inside.any():
                yield index, Frame(picture, block, sign, noise)

    if size is None:
        usual = _estimated((frame for _, frame in frames("Estimating the size")), significance)
    else:
        usual = Sizes.around(size / pixel)
    given = {"typical": size, "smallest": smallest, "largest": largest}
    widths = {name: given[name] or width * pixel for name, width in asdict(usual).items()}
    sizes = Sizes(**{name: width / pixel for name, width in widths.items()})

    found: dict[int, Blobs] = {}
    grounds: list[float] = []
    for index, frame in frames("Finding objects"):
        outlines = Outlines(frame, sizes, significance)
        found[index] = outlines.objects(split=split)
        grounds.extend(sign * outlines.grounds(found[index]))
        del frame, outlines  # their images make room for the labels
    parts, first = [np.zeros(block.inside.shape, np.int32) for block in picture.blocks], 1
    for index, blobs in found.items():
        blobs.paint(parts[index], first + np.arange(blobs.count))
        first += blobs.count
    chosen = {"size": widths.pop("typical"), **widths}
    report = {"parameters": chosen}
    return Objects(picture, parts, np.array(grounds), report)


def _estimated(frames: Iterator[Frame], significance: float) -> Sizes:
    """The sizes in the median frame of those that hold any objects."""
    found = [sizes for frame in frames if (sizes := estimate_sizes(frame, significance))]
    found.sort(key=lambda sizes: sizes.typical)
    return found[len(found) // 2] if found else Sizes.around(8.0)
