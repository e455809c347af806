"""Training a model: on most of the labels first and, after validation on the rest, on all.

The earlier model is the one that training starts from, which by default has the shipped weights. A
`fit` holds the settings that the weights are run with. A volume's sides are its planes across the
two axes other than the slice axis.

The learning rate was tuned on cells in phase contrast. The other constants were chosen by hand.
"""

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

# Two images get this many steps, since fewer are too few for a new kind of object. The number grows
# with the square root of the number of images.
_STEPS = 300
# By default, training takes at most this many steps.
_MAX_STEPS = 1200
# Adam's learning rate goes from the first to the second of these as the earlier model's F1 goes
# through the range below. On cells in phase contrast, the high rate gained 0.04 in F1 over half
# that rate. The low rate preserves what the model already knows.
_RATES = 2e-3, 6e-4
_F1_OF_RATES = 0.2, 0.8
# Validation comes after this fraction of the steps. The remaining steps, at a low rate, also train
# on the left-out part.
_BEFORE_CHECK = 0.75
# A part is left out of this many examples at most, since the network is run on each of them three
# times.
_MAX_CHECKED = 4
# The new weights must raise F1 by this much. Less is the luck of one or two objects.
_MIN_GAIN = 0.02
# With an F1 that is no lower, outlines that overlap the labels by this much more are a gain too.
_MIN_GAIN_IN_OVERLAP = 0.05
# The network does best on objects whose width, in its own pixels, lies in this range.
_ZOOMED_WIDTHS = 18.0, 26.0
# Thin objects are zoomed to a thickness in this range, in pixels, since the network works at half
# the resolution.
_ZOOMED_THICKNESSES = 6.0, 10.0
# An object is a fibre if it is this many times as long as thick. Spread cells reach about 10.
_ELONGATED = 14.0
# An earlier model's zoom is kept unless the best zoom differs by more than this factor.
_MAX_ZOOM_RATIO = 1.4
# A model with this F1 on some slices knows the kind of object, and so is also run on the side
# planes of a volume.
_FAMILIAR_F1 = 0.5


def fit_model(
    examples: Sequence[Example],
    channel: Channel | None,
    earlier: ObjectModel | None,
    n_steps: int | None,
) -> ObjectModel:
    """Return the trained model or, if it is no better, the earlier one, with the validation."""
    # PyTorch is optional, and takes seconds to load.
    from napari_segscope.segment.objects.training.optimiser import Optimiser
    from napari_segscope.segment.objects.training.patches import Patches

    progress.report("Measuring the objects")
    left_out = _left_out_parts(examples, earlier)
    size, fit = _size_and_fit(examples, earlier)
    earlier = earlier or ObjectModel(shipped_weights(), size, None, channel)
    progress.report("Scoring the earlier model")
    before = _matches(earlier, left_out).score(left_out=True)

    knew_sides = before.f1 >= _FAMILIAR_F1 and (earlier.fit is None or earlier.fit.sees_sides)
    has_sides = any(shows_sides(each, size.width_in(each.prepared)) for each in examples)
    fit = fit.model_copy(update={"sees_sides": knew_sides or has_sides})
    learnt = tuple(dict.fromkeys([*earlier.learnt, *(each.digest for each in examples)]))
    model = ObjectModel(earlier.weights, size, fit, channel, learnt)
    planes: list[Plane] = []
    for index, example in enumerate(examples):
        progress.report("Preparing the labels", index / len(examples))
        finder = NucleusFinder(example.prepared, model=model)
        planes += planes_of(example, left_out.get(example), finder)

    default_steps = min(round(_STEPS * math.sqrt(max(len(examples) / 2, 1))), _MAX_STEPS)
    rate = float(np.interp(before.f1, _F1_OF_RATES, _RATES))
    optimiser = Optimiser(earlier.weights, n_steps or default_steps, rate)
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
    # The final settings are calibrated with nothing left out.
    matches = _matches(model, {each: np.zeros_like(part) for each, part in left_out.items()})
    calibration = {"leniency": matches.best_leniency(), "confidence": matches.confidence}
    return replace(model, fit=fit.model_copy(update=calibration), check=check)


def _has_gained(before: Score, after: Score) -> bool:
    has_better_outlines = after.overlap >= before.overlap + _MIN_GAIN_IN_OVERLAP
    return bool(
        after.f1 >= before.f1 + _MIN_GAIN or (after.f1 >= before.f1 and has_better_outlines)
    )


def _matches(model: ObjectModel, left_out: dict[Example, Array]) -> Matches:
    with progress.muted():
        return Matches.of(model, list(left_out), list(left_out.values()))


def _left_out_parts(
    examples: Sequence[Example], earlier: ObjectModel | None
) -> dict[Example, Array]:
    """Return a validation mask for each of a few examples.

    Examples that the earlier model has not seen are preferred, as the others would flatter it.
    """
    unseen = [each for each in examples if earlier is None or each.digest not in earlier.learnt]
    for candidates in (unseen, examples):
        with_objects = [each for each in candidates if each.has_objects]
        stride = max(math.ceil(len(with_objects) / _MAX_CHECKED), 1)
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
    return {each: each.annotated for each in with_objects[1::_MAX_CHECKED][:_MAX_CHECKED]}


def _size_and_fit(
    examples: Sequence[Example], earlier: ObjectModel | None
) -> tuple[ObjectSize, InferenceSettings]:
    """Return the objects' size, and the settings at which the network is to be run on them."""
    first = examples[0].prepared
    pixel_size = min(first.grid.spacing) if first.has_spacing else None
    # This object only converts between the pixel sizes of the images, so its width is not used.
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
        if 1 / _MAX_ZOOM_RATIO < zoom / earlier_zoom < _MAX_ZOOM_RATIO:
            zoom = earlier_zoom
    is_colour = any(each.block.colour and np.ptp(each.block.values, 0).any() for each in examples)
    fit = InferenceSettings(
        zoomed_width=zoom * width, is_colour=is_colour, is_elongated=is_elongated
    )
    return ObjectSize(width=width, pixel_size=pixel_size), fit
