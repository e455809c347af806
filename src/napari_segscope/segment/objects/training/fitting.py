"""From examples to a model: train on most of them, check on the rest, then train on that too."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from napari_segscope.core import progress
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.parameters import Array
from napari_segscope.segment.objects.nuclei.finder import NucleusFinder
from napari_segscope.segment.objects.nuclei.model import (
    MAX_ZOOM,
    Channel,
    InferenceSettings,
    ObjectModel,
    ObjectSize,
    Validation,
)
from napari_segscope.segment.objects.nuclei.network import shipped_weights
from napari_segscope.segment.objects.training.examples import Example, typical_shape
from napari_segscope.segment.objects.training.planes import Plane, planes_of, shows_sides
from napari_segscope.segment.objects.training.validation import Matches, Score, validation_strip

# Two images get this many steps. Fewer are too few for a new kind of object. More images get
# more, by the square root of their number, up to a limit.
_STEPS = 300
_MOST_STEPS = 1200
# Adam's rate goes from the first to the second of these as the earlier model's F1 does. On cells in
# phase contrast the high one gained 0.04 over half of it, and the low one spares what is known.
_RATES = 2e-3, 6e-4
_F1_OF_RATES = 0.2, 0.8
# The check comes after this share of the steps. The rest, at a low rate, see the left-out part too.
_BEFORE_CHECK = 0.75
# A part is left out of this many examples at most, since each is labelled three times.
_MOST_CHECKED = 4
# The new weights must raise F1 by this much. Less is the luck of one or two objects.
_LEAST_GAIN = 0.02
# With an F1 that is no lower, outlines that overlap the labels by this much more are a gain too.
_LEAST_GAIN_IN_OVERLAP = 0.05
# The network does best on objects whose width, in its own pixels, lies in this range.
_ZOOMED_WIDTHS = 18.0, 26.0
# Slender objects are enlarged until they are so thick, since it works at half the resolution.
_ZOOMED_THICKNESSES = 6.0, 10.0
# An object is a fibre if it is this many times as long as thick. Spread cells reach about 10.
_ELONGATED = 14.0
# An earlier model's zoom is kept unless the best one differs by more than this factor.
_LIKE_ZOOM = 1.4
# A model with this F1 on some slices knows the kind of object, and so its sides in a volume too.
_KNOWN = 0.5


def fit_model(
    examples: Sequence[Example],
    channel: Channel | None,
    earlier: ObjectModel | None,
    n_steps: int | None,
) -> ObjectModel:
    """The new model with its check, or the earlier one with it if that shows no gain."""
    # PyTorch is optional, and takes seconds to load.
    from napari_segscope.segment.objects.training.optimiser import Optimiser
    from napari_segscope.segment.objects.training.patches import Patches

    progress.report("Measuring the objects")
    left_out = _left_out_parts(examples, earlier)
    size, fit = _size_and_fit(examples, earlier)
    earlier = earlier or ObjectModel(shipped_weights(), size, None, channel)
    progress.report("Scoring the earlier model")
    before = _matches(earlier, left_out).score(left_out=True)

    knew_sides = before.f1 >= _KNOWN and (earlier.fit is None or earlier.fit.sees_sides)
    has_sides = any(shows_sides(each, size.width_in(each.prepared)) for each in examples)
    fit = fit.model_copy(update={"sees_sides": knew_sides or has_sides})
    learnt = tuple(dict.fromkeys([*earlier.learnt, *(each.digest for each in examples)]))
    model = ObjectModel(earlier.weights, size, fit, channel, learnt)
    planes: list[Plane] = []
    for index, example in enumerate(examples):
        progress.report("Preparing the labels", index / len(examples))
        finder = NucleusFinder(example.prepared, model=model)
        planes += planes_of(example, left_out.get(example), finder)

    by_default = min(round(_STEPS * math.sqrt(max(len(examples) / 2, 1))), _MOST_STEPS)
    rate = float(np.interp(before.f1, _F1_OF_RATES, _RATES))
    optimiser = Optimiser(earlier.weights, n_steps or by_default, rate)
    patches = Patches(planes, with_left_out=False, is_colour=fit.is_colour)
    model = replace(model, weights=optimiser.run(patches, _BEFORE_CHECK))
    matches = _matches(model, left_out)
    after = matches.score(left_out=True, leniency=matches.best_leniency())
    check = Validation(
        before=before.f1,
        after=after.f1,
        overlap_before=before.overlap,
        overlap_after=after.overlap,
        n_objects=int(matches.is_object_left_out.sum()),
        has_gained=_has_gained(before, after),
    )
    if not check.has_gained:
        return replace(earlier, check=check)

    patches = Patches(planes, with_left_out=True, is_colour=fit.is_colour)
    model = replace(model, weights=optimiser.run(patches, 1.0))
    matches = _matches(model, {each: np.zeros_like(part) for each, part in left_out.items()})
    calibration = {"leniency": matches.best_leniency(), "confidence": matches.confidence}
    return replace(model, fit=fit.model_copy(update=calibration), check=check)


def _has_gained(before: Score, after: Score) -> bool:
    has_better_outlines = after.overlap >= before.overlap + _LEAST_GAIN_IN_OVERLAP
    return bool(
        after.f1 >= before.f1 + _LEAST_GAIN or (after.f1 >= before.f1 and has_better_outlines)
    )


def _matches(model: ObjectModel, left_out: dict[Example, Array]) -> Matches:
    with progress.muted():
        return Matches.of(model, list(left_out), list(left_out.values()))


def _left_out_parts(
    examples: Sequence[Example], earlier: ObjectModel | None
) -> dict[Example, Array]:
    """Where possible, of examples that the earlier model has not seen, which would flatter it."""
    unseen = [each for each in examples if earlier is None or each.digest not in earlier.learnt]
    for candidates in (unseen, examples):
        with_objects = [each for each in candidates if each.has_objects]
        stride = max(math.ceil(len(with_objects) / _MOST_CHECKED), 1)
        parts = {
            each: validation_strip(each, turn) for turn, each in enumerate(with_objects[::stride])
        }
        if any(each.labels[part].any() for each, part in parts.items()):
            return parts
    # Each image has one object at most, so whole images are left out.
    if len(with_objects) < 2:
        raise SegscopeError(
            "There is one object to learn from, and none to check on; label at least two."
        )
    return {each: each.annotated for each in with_objects[1::_MOST_CHECKED][:_MOST_CHECKED]}


def _size_and_fit(
    examples: Sequence[Example], earlier: ObjectModel | None
) -> tuple[ObjectSize, InferenceSettings]:
    first = examples[0].prepared
    pixel_size = min(first.grid.spacing) if first.has_spacing else None
    unit = ObjectSize(width=1, pixel_size=pixel_size)
    width, thickness = typical_shape(examples, [unit.pixel_ratio(e.prepared) for e in examples])
    length = math.pi / 4 * width**2 / thickness
    is_elongated = length > _ELONGATED * thickness
    if is_elongated:
        zoom = float(np.clip(thickness, *_ZOOMED_THICKNESSES)) / thickness
    else:
        zoom = float(np.clip(width, *_ZOOMED_WIDTHS)) / width
        zoom = max(zoom, _ZOOMED_THICKNESSES[0] / thickness)
    zoom = min(zoom, MAX_ZOOM)
    if earlier is not None and earlier.fit is not None:
        earlier_zoom = earlier.fit.zoom_for(earlier.size.width_in(first))
        if 1 / _LIKE_ZOOM < zoom / earlier_zoom < _LIKE_ZOOM:
            zoom = earlier_zoom
    is_colour = any(each.block.colour and np.ptp(each.block.values, 0).any() for each in examples)
    fit = InferenceSettings(
        zoomed_width=zoom * width, is_colour=is_colour, is_elongated=is_elongated
    )
    return ObjectSize(width=width, pixel_size=pixel_size), fit
