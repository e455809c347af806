"""The method `nuclei`, which finds nuclei in any stain."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np
from annotated_types import Ge, Le
from pydantic import PositiveFloat

from napari_segscope.core.declare import declared
from napari_segscope.core.errors import SegscopeError, shape_text
from napari_segscope.core.grid import channels_first
from napari_segscope.core.parameters import (
    Affine,
    Array,
    Basic,
    ChannelAxis,
    ChannelNames,
    Image,
    Length,
    Levels,
    Mask,
    OfOneImage,
    Spacing,
)
from napari_segscope.core.prepared_image import Block, PreparedImage
from napari_segscope.core.stain_names import dna_channel
from napari_segscope.segment.objects.frames import FrameAxis, prepare_image
from napari_segscope.segment.objects.nuclei.channels import COLOURS
from napari_segscope.segment.objects.nuclei.finder import NucleusFinder
from napari_segscope.segment.objects.nuclei.labelling import label_nuclei
from napari_segscope.segment.objects.nuclei.preparation import (
    BYTES_PER_PIXEL,
    channel_for,
    prepare_channel,
)
from napari_segscope.segment.objects.nuclei.slides import label_slide, largest_pixel
from napari_segscope.segment.objects.nuclei.storage import TrainedModel, digest
from napari_segscope.segment.objects.result import Nuclei
from napari_segscope.segment.objects.slide_result import SlideObjects
from napari_segscope.segment.tiling.slide import as_slide

Points = Annotated[tuple[tuple[float, ...], ...] | None, OfOneImage()]

# The network cannot see a nucleus that is fewer than this many pixels wide.
_NARROWEST = 3
# No nucleus can be seen in a patient's scan whose pixels are larger than this, in millimetres.
_COARSEST_PIXEL = 0.05


@declared
def nuclei(
    image: Image,
    size: Annotated[PositiveFloat | None, Basic(), Length()] = None,
    points: Points = None,
    *,
    sensitivity: Annotated[float, Ge(0), Le(1), Basic()] = 0.5,
    model: TrainedModel = None,
    mask: Mask = None,
    spacing: Spacing = None,
    channel_axis: ChannelAxis = "auto",
    stack_axis: FrameAxis = None,
    channel_names: ChannelNames = None,
    affine: Affine = None,
    levels: Levels = None,
) -> Nuclei | SlideObjects:
    """Find and number nuclei in fluorescence, H&E or an immunostain, in 2D or 3D.

    A small network that ships with the package points each pixel towards the middle of its nucleus.
    Of several channels it takes the one that is named after a stain for DNA, or else the one that
    looks most like nuclei, and says which. A whole slide is labelled tile by tile.

    Parameters
    ----------
    size
        The width of a typical nucleus, in the units of the spacing. By default it is estimated.
    points
        Pixel indices, one row per point. Each lies in a nucleus of its own, which is found however
        faint it is.
    sensitivity
        Higher also takes what the network is less sure of; lower leaves out more.

    Examples
    --------
    >>> from napari_segscope import samples
    >>> nuclei(samples.nuclei_phantom().image).summary
    'Found 60 nuclei.'
    """
    layout = spacing, channel_axis, stack_axis
    slide = None if points else as_slide(image, levels, mask, *layout, largest_pixel(size, model))
    if slide is not None:
        # The settings are chosen on a sample, as for a small image, and are then used on every
        # tile.
        image, mask, spacing, channel_axis = slide.sample()
    known_channel = model.channel if model else None
    channel = None
    if known_channel is None:
        prepared = prepare_image(image, mask, spacing, channel_axis, stack_axis, BYTES_PER_PIXEL)
    else:
        channel = channel_for(known_channel, image, channel_axis, channel_names)
        prepared = prepare_channel(channel, image, mask, spacing, channel_axis, stack_axis)
    channels, is_colour = channels_first(np.asanyarray(image), channel_axis)
    names = list(channel_names or ()) if len(channel_names or ()) == len(channels) else []
    notes = []
    if prepared.n_channels > 1 and (not is_colour or dna_channel(names) is not None):
        channel = dna_channel(names)
        reason = "which stains DNA"
        if channel is None:
            channel = NucleusFinder(prepared).channel or 0
            reason = "which looks most like nuclei"
        title = f" ({names[channel]})" if names else ""
        notes.append(f"It took channel {channel}{title}, {reason}.")
        prepared = prepare_channel(channel, image, mask, spacing, channel_axis, stack_axis)

    pixel = min(prepared.grid.spacing)
    clicks = clicks_by_frame(prepared, points or ())
    finder = NucleusFinder(prepared, size and size / pixel, model)
    found = label_nuclei(finder, sensitivity, clicks)
    if prepared.colour and finder.channel is not None:
        notes.append(f"It took the {COLOURS[finder.channel]} channel of the overlay.")
    if affine is not None and model is None and pixel > _COARSEST_PIXEL and found.labels.any():
        notes.append(
            f"A scan with pixels of {pixel:.2g} mm shows no nuclei. Unless its header is wrong, it "
            "is not the network's kind of image."
        )
    longest = np.multiply(prepared.grid.shape, prepared.grid.steps).max()
    if size and not _NARROWEST * pixel <= size <= longest:
        found.notes = [
            f"A size of {size:g} is {size / pixel:,.1f} pixels. It is in the units of the spacing, "
            "which for a file's own pixel size are millimetres."
        ]
    report: dict[str, Any] = {"parameters": {"size": size or finder.width * pixel}}
    if model is not None:
        report["parameters"]["model"] = digest(model)
    if notes or found.notes:
        report["notes"] = [*notes, *found.notes]
    if slide is not None:
        stitched = label_slide(slide, channel, finder, model, sensitivity)
        return SlideObjects(slide, channel, stitched, report, ("nucleus", "nuclei"))
    return Nuclei(prepared, found.labels, report)


def clicks_by_frame(
    prepared: PreparedImage, points: Sequence[Sequence[float]]
) -> dict[Block, Array]:
    """Convert points on the user's axes to (N, 3) indices into the blocks that hold them."""
    grid = prepared.grid
    blocks = {block.frame: block for block in prepared.blocks}
    clicks = defaultdict(list)
    for point in points:
        pixel = np.rint(point)
        if len(pixel) != len(grid.shape) or not ((pixel >= 0) & (pixel < grid.shape)).all():
            raise SegscopeError(
                f"The point {tuple(point)} is not in the image, which is {shape_text(grid.shape)}."
            )
        frame, *place = (0 if axis is None else int(pixel[axis]) for axis in grid.axes)
        click = np.subtract(place, [side.start for side in prepared.box[1:]])
        block = blocks.get(frame)
        is_in_box = block is not None and ((click >= 0) & (click < block.inside.shape)).all()
        if block is None or not is_in_box or not block.inside[*click]:
            raise SegscopeError(f"The point {tuple(point)} lies outside the mask, or on padding.")
        clicks[block].append(click)
    return {block: np.array(own) for block, own in clicks.items()}
