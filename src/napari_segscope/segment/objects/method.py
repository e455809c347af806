"""The method `objects`, which finds objects on an unevenly lit background.

The variables `width` and `lighting` are in units of the smallest spacing. They are the width of a
typical object, and the width above which a structure counts as uneven light. A sign is 1 for bright
objects and -1 for dark ones.

The constants were chosen by hand. The method as a whole was tuned on part of the nuclei and
magnetic tiles in `docs/figures/objects.md`.
"""

from typing import Annotated, Any, Literal

import numpy as np
from annotated_types import Ge
from pydantic import PositiveFloat

from napari_segscope.core import progress
from napari_segscope.core.declare import declared
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.parameters import (
    Array,
    Basic,
    ChannelAxis,
    ChannelNames,
    Image,
    Length,
    Levels,
    Mask,
    Spacing,
)
from napari_segscope.ndimage.impulse_noise import Neighbourhoods
from napari_segscope.segment.objects.background import SearchSettings, lighting_width
from napari_segscope.segment.objects.by_network import (
    nuclei_of_section,
    objects_of_model,
    objects_of_slide,
)
from napari_segscope.segment.objects.foreground import CLEAR_SCORE, find_in_frame
from napari_segscope.segment.objects.frames import (
    FrameAxis,
    frames_of,
    join_frames,
    prepare_image,
)
from napari_segscope.segment.objects.nuclei.channels import has_distinct_stains
from napari_segscope.segment.objects.nuclei.preparation import prepare_for_model
from napari_segscope.segment.objects.nuclei.slides import largest_pixel
from napari_segscope.segment.objects.nuclei.storage import TrainedModel
from napari_segscope.segment.objects.result import Objects
from napari_segscope.segment.objects.scale_space import FINE_WIDTH, Spectrum
from napari_segscope.segment.objects.slide_result import SlideObjects
from napari_segscope.segment.objects.stains import may_be_section
from napari_segscope.segment.tiling.slide import as_slide

# About this much memory is needed for each pixel of a frame.
_BYTES_PER_PIXEL = 20
_SIGNS = {"auto": None, "bright": 1, "dark": -1}
# A structure narrower than this many pixels is never taken for lighting.
_NARROWEST_LIGHTING = 25.0
# Flaws on a surface cover at most this fraction of the pixels.
_MAX_FLAW_FRACTION = 0.04
# By default, an object is at least this many pixels wide. Clumps of impulse noise are seldom wider.
_MIN_OBJECT_WIDTH = 2.75


@declared
def objects(
    image: Image,
    *,
    model: Annotated[TrainedModel, Basic()] = None,
    polarity: Annotated[Literal["auto", "bright", "dark"], Basic()] = "auto",
    mask: Mask = None,
    spacing: Spacing = None,
    channel_axis: ChannelAxis = "auto",
    stack_axis: FrameAxis = None,
    size: Annotated[PositiveFloat | None, Basic(), Length()] = None,
    split: Annotated[bool, Basic()] = True,
    significance: Annotated[float, Ge(1)] = 6.0,
    smallest: Annotated[PositiveFloat | None, Length()] = None,
    largest: Annotated[PositiveFloat | None, Length()] = None,
    stain: Literal["auto", "haematoxylin", "dab", "none"] = "auto",
    channel_names: ChannelNames = None,
    levels: Levels = None,
) -> Objects | SlideObjects:
    """Find and number particles, spots or defects, sparse or crowded, under uneven light.

    It measures the objects' size, takes the lighting out, outlines what stands out from the rest,
    parts it into the likeliest objects and drops debris. It sees the luminance of colours, and the
    first of channels. A stained section goes to the network of `nuclei` instead. With a
    `model` that network finds whatever it was trained on, and needs no polarity, significance or
    stain.

    Parameters
    ----------
    polarity
        Whether the objects are brighter or darker than their background, in the image as it is.
    size
        The width of a typical object, in the units of the spacing. By default it is estimated.
    split
        Part touching objects, where the parts are more like the other objects than the whole is.
    significance
        How many standard deviations of the background an object must stand out by. Lower finds
        fainter objects. Up to twice this, only those count that rival the clearest one or are
        shaped like many clear ones.
    smallest
        Objects smaller than a round one of this width are specks. By default a quarter of the size.
    largest
        Anything wider than this is lighting. By default three times the size, or enough for the
        widest thing with a sharp edge.
    stain
        In a colour image of a section, "haematoxylin" gives all the nuclei and "dab" the brown
        ones; "none" goes by its brightness. With "auto" it is haematoxylin where the image has
        that colour and nuclei, unless the polarity is "bright". In a grey image, any stain is
        just dark.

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
    if model is not None:
        if stain == "dab":
            raise SegscopeError('A model finds what it was trained on; set stain to "auto".')
        layout = spacing, channel_axis, stack_axis
        slide = as_slide(image, levels, mask, *layout, largest_pixel(size, model))
        # Objects that are not split may join into clumps that no tile holds whole.
        if slide is not None and split:
            return objects_of_slide(slide, model, channel_names, size, smallest, largest)
        prepared = prepare_for_model(model.channel, image, mask, *layout, channel_names)
        return objects_of_model(prepared, model, size, smallest, largest, split=split)
    if stain not in ("auto", "none"):
        if polarity == "bright":
            raise SegscopeError(f'Objects stained with {stain} are dark; set polarity to "dark".')
        polarity = "dark"
    prepared = prepare_image(image, mask, spacing, channel_axis, stack_axis, _BYTES_PER_PIXEL)
    if polarity == "bright" or not prepared.colour:
        stain = "none"
    if stain in ("haematoxylin", "dab") or (stain == "auto" and may_be_section(prepared)):
        in_section = nuclei_of_section(prepared, stain, size, smallest, largest, split=split)
        if in_section is not None:
            return in_section
    pixel = min(prepared.grid.spacing)

    progress.report("Measuring the objects' size")
    frames = frames_of(prepared)
    spectrum = Spectrum.of(frames)
    given_sign = _SIGNS[polarity]
    measured = None if size else spectrum.size(given_sign)
    width = size / pixel if size else measured or FINE_WIDTH
    sign = given_sign or spectrum.sign(width)
    if sign < 0:
        frames = frames_of(prepared, sign=sign)
    width = min(width, frames[0].extent)
    lighting = max(3 * width, _NARROWEST_LIGHTING)
    if not (size or largest) and (measured or any(b.is_two_valued for b in spectrum.bands)):
        lighting = max(lighting_width(frame, width, lighting) for frame in frames)
    noise = Neighbourhoods.of(prepared).noise

    def attempt(width: float, lighting: float) -> tuple[float, SearchSettings, Array]:
        """Search every frame, and return the best score, the settings and the labels."""
        is_crowded = spectrum.is_crowded(width)
        # If no width was given and none stands out, the image is a surface with a few flaws.
        has_default_widths = (width, lighting) == (FINE_WIDTH, _NARROWEST_LIGHTING)
        is_surface = has_default_widths and not size and not is_crowded
        search = SearchSettings(
            size=width,
            smallest=smallest / pixel if smallest else max(width / 4, _MIN_OBJECT_WIDTH),
            largest=largest / pixel if largest else lighting,
            significance=significance,
            is_crowded=is_crowded,
            is_lit_surface=is_surface and sign < 0,
            noise=noise,
            texture_at=spectrum.texture_at if is_surface else np.zeros_like,
        )
        parts = []
        scores = []
        for frame in progress.each(frames, "Finding objects"):
            part, score = find_in_frame(frame, search, split=split)
            parts.append(part)
            scores.append(score)
        return max(scores), search, join_frames(frames, parts)

    score, search, labels = attempt(width, lighting)
    if score < CLEAR_SCORE and lighting > _NARROWEST_LIGHTING and not size:
        # No object of that width is clear, so the structure may be lighting with a few flaws on it.
        fine_score, fine_search, flaws = attempt(FINE_WIDTH, _NARROWEST_LIGHTING)
        is_better = fine_score >= CLEAR_SCORE or not labels.any()
        if is_better and np.count_nonzero(flaws) < _MAX_FLAW_FRACTION * prepared.count:
            search = fine_search
            labels = flaws
    widths = {
        "size": size or search.size * pixel,
        "smallest": smallest or search.smallest * pixel,
        "largest": largest or search.largest * pixel,
    }
    polarity = "bright" if sign > 0 else "dark"
    chosen = {**widths, "polarity": polarity, "stain": "none"}
    report: dict[str, Any] = {"parameters": chosen, "crowded": search.is_crowded}
    if not labels.any() and spectrum.has_structure:
        report["notes"] = [_advice(spectrum, sign)]
    elif sign > 0 and has_distinct_stains(frames[0].block):
        report["notes"] = [
            "It went by the brightness of all the colours together. For one stain, name its "
            "channel, or use Find nuclei."
        ]
    return Objects(prepared, labels, report)


def _advice(spectrum: Spectrum, sign: int) -> str:
    """Return advice for an image that has structure, but in which no object was found."""
    size = spectrum.size(-sign)
    if size and spectrum.sign(size) != sign:
        other = "dark" if sign > 0 else "bright"
        return f"The image seems to hold {other} ones; try that polarity."
    return "The image is not just noise; try a lower significance, or give the objects' size."
