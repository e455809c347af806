"""Brain tissue from a raw, noisy, unevenly lit MR scan."""

from typing import Annotated, Literal

import numpy as np
from annotated_types import Ge, Le

from napari_segscope.core.declare import add_notes, declared
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.parameters import (
    Affine,
    Background,
    Basic,
    ChannelAxis,
    ClassCount,
    Image,
    Mask,
    MaxIterations,
    Scribbles,
    SpacingInMm,
    StackAxis,
    Tolerance,
)
from napari_segscope.core.prepared_image import PreparedImage
from napari_segscope.segment.brain.anatomy import COARSE_TISSUES, TISSUES, UNPARTED
from napari_segscope.segment.brain.estimation import Settings, fit_tissue
from napari_segscope.segment.brain.guided import fit_guided
from napari_segscope.segment.brain.known_lesions import KnownLesions, LesionLabels
from napari_segscope.segment.brain.locating import excess_over_brain, locate, require_brain_size
from napari_segscope.segment.brain.result import TissueSegmentation

_CSF, _GREY, _WHITE = (each.name for each in TISSUES)
_NAMES_BY_BRIGHTNESS = {
    "T1": (_CSF, _GREY, _WHITE),
    "T2": (_WHITE, _GREY, _CSF),
    "PD": (_WHITE, _GREY, _CSF),
    "FLAIR": (_CSF, _WHITE, _GREY),
}


@declared
def tissue(
    image: Image,
    n_classes: ClassCount = 3,
    *,
    contrast: Annotated[Literal["T1", "T2", "PD", "FLAIR"] | None, Basic()] = None,
    mask: Mask = None,
    lesions: LesionLabels = None,
    spacing: SpacingInMm = None,
    channel_axis: ChannelAxis = "auto",
    stack_axis: StackAxis = None,
    affine: Affine = None,
    atlas: bool = True,
    scribbles: Scribbles = None,
    background: Background = None,
    denoising: Annotated[float, Ge(0), Le(10)] = 1.0,
    smoothness: Annotated[float, Ge(0), Le(50)] = 1.5,
    field_degree: Annotated[int, Ge(0), Le(6)] = 3,
    tolerance: Tolerance = 3e-4,
    max_iterations: MaxIterations = 100,
) -> TissueSegmentation:
    """Find CSF, grey and white matter in an MR scan of a head or a brain.

    In a scan that knows its orientation, an atlas finds the brain, recognises the contrast, names
    the tissues and is their prior. Anything else goes by intensity alone, and must be stripped or
    masked. Either way the scan is denoised as strongly as its noise calls for, a mixture is fitted
    together with a bias field, and each voxel is labelled under a Potts prior that favours its
    neighbours' classes. Co-registered contrasts go in as channels. The method is our own.

    Where grey and white matter look alike, as on most FLAIRs, the three classes are the CSF outside
    the ventricles, the ventricles, and brain tissue.

    Parameters
    ----------
    contrast
        The kind of scan (of the first channel). It names the tissues where the atlas cannot.
    mask
        The brain. Without one it is found, or the empty surround of a stripped scan is left out.
    atlas
        Use the head atlas on a scan with an orientation. Turn it off to go by intensity alone.
    denoising
        Scales the estimated noise that the filter removes; 0 turns the filter off.
    smoothness
        How strongly a voxel follows its neighbours' classes; 0 turns the prior off.
    field_degree
        The degree of the bias field's polynomial; 0 fits no field.
    tolerance
        Stop once neither a mean nor the field moves by more than this share of the range.

    References
    ----------
    Van Leemput, Maes, Vandermeulen and Suetens, "Automated model-based bias field correction of
    MR images of the brain", 1999.

    Examples
    --------
    >>> from napari_segscope.samples import head_phantom
    >>> result = tissue(head_phantom(3).scan)
    >>> result.report["contrast"], result.table["name"].tolist()
    ('T1', ['CSF', 'Grey matter', 'White matter'])
    """
    if contrast and n_classes != len(TISSUES):
        raise SegscopeError(
            f"contrast names three tissues but n_classes is {n_classes}; "
            "set n_classes to 3 or leave contrast unset."
        )
    are_tissues = n_classes == len(TISSUES) and scribbles is None
    insist = are_tissues or contrast is not None
    found = locate(image, mask, spacing, channel_axis, affine, atlas=atlas, insist=insist)
    layout = found.spacing, channel_axis, stack_axis
    prepared = PreparedImage(image, found.mask, *layout, scribbles, blockwise=True)
    settings = Settings(denoising, smoothness, field_degree, tolerance, max_iterations)
    head = found.head
    is_guided = n_classes == len(TISSUES) and not prepared.painted_ids
    if head and is_guided:
        head.verdict.require_anatomy()
    known = KnownLesions.of(prepared, lesions)
    if head and is_guided:
        model, report = fit_guided(prepared, head, np.array(affine), settings, lesions=known)
        lesion_points = known.in_world(np.array(affine)) if known else None
        report |= head.findings(lesion_points, counts_white=not model.is_coarse)
        basis = f"{found.basis} The contrast is that of {head.verdict.contrast}."
        if model.is_coarse:
            basis += f" {UNPARTED}"
        report |= {"atlas": True, "basis": basis}
        result = TissueSegmentation(prepared, model, background, report)
        tissues = COARSE_TISSUES if model.is_coarse else TISSUES
        result.names = tuple(tissues[index].name for index in result.order)
        order = _NAMES_BY_BRIGHTNESS[head.verdict.signs.contrast]
        if contrast and order != _NAMES_BY_BRIGHTNESS[contrast]:
            add_notes(result, [f"It is not {contrast}, as was set; the names follow the anatomy."])
    else:
        # The atlas has not seen a series or a slice, which may be of whole heads all the same.
        if contrast or (are_tissues and atlas and affine is not None and mask is None):
            require_brain_size(prepared)
        plain, report = fit_tissue(prepared, n_classes, settings)
        report |= {"contrast": contrast, "atlas": False, "basis": found.basis}
        result = TissueSegmentation(prepared, plain, background, report)
        result.names = _NAMES_BY_BRIGHTNESS[contrast] if contrast else ()
        if head:
            report["basis"] = (
                "Within the brain it went by intensity alone, since the classes are your own."
            )
            add_notes(result, head.verdict.notes)
        elif prepared.has_spacing and (excess := excess_over_brain(prepared)):
            add_notes(result, [f"These are not brain tissues: {excess} are more than a brain."])
    if known:
        result.count_as_white(known)
    return result
