"""Brain tissue in a raw, noisy, unevenly lit MR scan: the method, its result and its model.

`tissue` first finds the brain with `locate`. If the atlas fits the head and three unpainted classes
are wanted, `fit_guided` fits them with the atlas as their prior. Otherwise `fit_tissue` fits them
by intensity alone. Either model goes into a `TissueSegmentation`, which labels the scan when asked.
`TissuePredictor` applies the model to other scans.

"Fractions" are partial volumes: the share of a voxel that each tissue fills. The report's "basis"
is the sentence that tells the user how the labels were found. A "coarse" model does not tell grey
from white matter.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from types import MappingProxyType
from typing import Annotated, Any, Literal

import numpy as np
import pandas as pd
from annotated_types import Ge, Le
from numpy.typing import ArrayLike

from napari_segscope.core.declare import add_notes, declared
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.grid import cut
from napari_segscope.core.kinds import LabelClass
from napari_segscope.core.label_table import millilitres, with_millilitres
from napari_segscope.core.parameters import (
    Affine,
    Array,
    Background,
    Basic,
    ChannelAxis,
    ClassCount,
    Image,
    Mask,
    MaxIterations,
    Scribbles,
    Spacing,
    SpacingInMm,
    StackAxis,
    Tolerance,
)
from napari_segscope.core.prepared_image import Block, PreparedImage
from napari_segscope.segment.brain.anatomy import COARSE_TISSUES, MERGED_TISSUES_NOTE, TISSUES
from napari_segscope.segment.brain.guided_fit import GuidedModel, fit_guided
from napari_segscope.segment.brain.intensity_fit import TissueSettings, fit_tissue
from napari_segscope.segment.brain.known_lesions import KnownLesions, LesionLabels
from napari_segscope.segment.brain.locating import excess_over_brain, locate, require_brain_size
from napari_segscope.segment.brain.tissue_model import TissueModel
from napari_segscope.segment.model import one_hot
from napari_segscope.segment.result import Model, Segmentation

_BY_NAME = {each.name: each for each in (*TISSUES, *COARSE_TISSUES)}
# These entries of a report describe the fitted scan, and do not carry over to another.
_SCAN_SPECIFIC_KEYS = ("notes", "atlas_fit", "unexplained_ml", "lesion_ml")
# Lesions count as the first of these classes that a result has.
_LESION_TISSUES = (TISSUES[-1].name, COARSE_TISSUES[-1].name)


_CSF, _GREY, _WHITE = (each.name for each in TISSUES)
# This lists the tissues of each contrast from the darkest to the brightest.
_NAMES_BY_BRIGHTNESS = {
    "T1": (_CSF, _GREY, _WHITE),
    "T2": (_WHITE, _GREY, _CSF),
    "PD": (_WHITE, _GREY, _CSF),
    "FLAIR": (_CSF, _WHITE, _GREY),
}


class TissueSegmentation(Segmentation):
    """A `Segmentation` with `fractions`, a bias `field`, the `corrected` image and volumes."""

    extras = MappingProxyType(
        {
            **Segmentation.extras,
            "fractions": "Fractions",
            "corrected": "Corrected image",
            "field": "Bias field",
        }
    )
    block_model: TissueModel
    _lesions: KnownLesions | None = None
    _fraction_sums: Array | None = None
    """The sum of the fractions of each of `classes`, if `labels` has computed it already."""
    _white_row = 0
    """The index among `classes` of the class that the lesions count as."""

    def count_as_white(self, lesions: KnownLesions) -> None:
        """Count the lesions as white matter, or as brain tissue where that is all one class."""
        name = next((name for name in _LESION_TISSUES if name in self.names), None)
        if name is None:
            raise SegscopeError(
                "Lesions count as white matter, but no class here has that name; use three "
                "classes, and set the contrast where the atlas is off or cannot be used."
            )
        self._lesions = lesions
        self._white_row = self.names.index(name)
        self.report |= lesions.report
        self.report["basis"] += f" {lesions.sentence(name.lower())}"

    @cached_property
    def labels(self) -> Array:
        """The labels, in the image's spatial shape; 0 outside the mask. Lazy if the image is."""
        is_guided = isinstance(self.block_model, GuidedModel)
        if not is_guided or self.prepared.is_lazy or self._lesions is not None:
            return super().labels

        # The table of a head is nearly always read. Its partial volumes are summed during
        # labelling, since summing them later would repeat most of the work.
        def label_and_measure(block: Block) -> Array:
            classes, sums = self.block_model.classify_and_measure(block)
            self._fraction_sums = sums[self.order]
            return self._labels_of_classes(classes, block)

        return self._apply("Labelling", label_and_measure)

    def label_block(self, block: Block) -> Array:
        """Return the (Z, Y, X) labels of a block."""
        labels = super().label_block(block)
        if self._lesions is not None:
            labels[self._lesions.within(block)] = self.classes[self._white_row]
        return labels

    def _block_memberships(self, block: Block) -> Array:
        return self._with_white_lesions(super()._block_memberships(block), block)

    def _with_white_lesions(self, shares: Array, block: Block) -> Array:
        if self._lesions is not None:
            z, y, x = self._lesions.within(block)
            shares[:, z, y, x] = 0
            shares[self._white_row, z, y, x] = 1
        return shares

    @cached_property
    def model(self) -> Model:
        """The fitted model, which can label other scans."""
        fitted = self.block_model, self.prepared.scale, self._ids, self.names, self.report
        return TissuePredictor(*fitted, type(self))

    @property
    def named_classes(self) -> dict[int, LabelClass]:
        """Each tissue's name and colour, by label."""
        return {
            label: _BY_NAME[name] for label, name in zip(self.classes, self.names, strict=False)
        }

    @cached_property
    def fractions(self) -> Array:
        """The (K, *shape) float32 share of each voxel that each of `classes` fills."""
        self._require_memory_for_each_class()
        return self._apply("Working out fractions", self._block_fractions)

    @cached_property
    def field(self) -> Array:
        """The float32 gain, 1 on average and outside the mask. Any channel axis is first."""
        return self._per_channel("Working out the field", self._excess) + np.float32(1)

    @cached_property
    def corrected(self) -> Array:
        """The float32 image divided by the field, 0 outside the mask. Any channel axis is first."""
        zero = np.minimum(self.prepared.low, 0).reshape(-1, 1, 1, 1)

        def correct(block: Block) -> Array:
            even = (self.prepared.original(block) - zero) / (1 + self._excess(block)) + zero
            return np.where(block.inside, even, 0).astype(np.float32)

        return self._per_channel("Correcting the image", correct)

    @property
    def outcome(self) -> str:
        """How the classes were found, and how to get tissue names if there are none."""
        outcome = f"{super().outcome} {self.report['basis']}"
        if not self.names and len(self.classes) == len(TISSUES):
            outcome += " Set the contrast to name the tissues."
        return outcome

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row for each class, with its volumes in millilitres if the voxel size is known."""
        return self._with_partial_volumes(super().table, is_edited=False)

    def table_of(self, labels: ArrayLike) -> pd.DataFrame:
        """Return the table for corrected labels.

        The fractions do not follow an edit, so `partial_volume_ml` is blank if the labels differ.
        """
        table = super().table_of(labels)
        return self._with_partial_volumes(
            table, is_edited="volume_ml" in table and self._are_edited(labels)
        )

    def _table(self, *arguments: Any, **options: Any) -> pd.DataFrame:
        return with_known_millilitres(
            super()._table(*arguments, **options), self.prepared, self.like
        )

    def _with_partial_volumes(self, table: pd.DataFrame, *, is_edited: bool) -> pd.DataFrame:
        if "volume_ml" in table:
            rows = zip(table.get("frame", [0] * len(table)), table["label"], strict=True)
            volumes = [np.nan if is_edited else self._partial_volumes[row] for row in rows]
            table.insert(list(table).index("volume_ml") + 1, "partial_volume_ml", volumes)
        return table

    @cached_property
    def _partial_volumes(self) -> dict[tuple[int, int], float]:
        """The millilitres that the fractions add up to, by frame and label."""
        prepared = self.prepared

        def measure(block: Block) -> tuple[int, Array]:
            if self._fraction_sums is not None:
                return 0, self._fraction_sums
            if prepared.is_lazy:
                fractions = self._with_halo(self._block_fractions, block.frame, block.box)
            else:
                fractions = self._block_fractions(block)
            frame = block.frame if prepared.grid.is_series else 0
            return frame, fractions.sum(axis=(1, 2, 3), dtype=float)

        volumes: dict[tuple[int, int], float] = {}
        for frame, sums in prepared.map_blocks(
            measure, self.block_model.halo, "Adding up fractions"
        ):
            sizes = millilitres(sums * prepared.grid.pixel_size)
            for label, size in zip(self.classes, sizes, strict=True):
                volumes[frame, label] = volumes.get((frame, label), 0) + size
        return volumes

    def _are_edited(self, labels: ArrayLike) -> bool:
        """Tell whether other labels differ from this result's."""
        if not self.prepared.is_lazy:
            return not np.array_equal(labels, self.labels)
        given = self.prepared.on_grid("labels", labels)

        def differ(block: Block) -> bool:
            own = self._with_halo(self.label_block, block.frame, block.box)
            return not np.array_equal(cut(given, block.frame, *block.box), own)

        return any(self.prepared.map_blocks(differ, self.block_model.halo, "Comparing the labels"))

    def _block_fractions(self, block: Block) -> Array:
        fractions = self.block_model.fractions(block)
        if block.seeds is not None:
            painted = block.seeds > 0
            fractions[:, painted] = one_hot(block.seeds[painted] - 1, len(fractions))
        return self._with_white_lesions(fractions[self.order], block)

    def _excess(self, block: Block) -> Array:
        """Return the bias field's gain minus 1 in a block, and 0 outside the mask."""
        return np.asarray(self.block_model.field.excess_in(block.frame, block.box) * block.inside)

    def _per_channel(self, stage: str, work: Callable[[Block], Array]) -> Array:
        channels = self._apply(stage, work)
        return channels[0] if len(channels) == 1 else channels


def with_known_millilitres(table: pd.DataFrame, prepared: PreparedImage, like: Any) -> pd.DataFrame:
    """Add `volume_ml` before `count` to a table, if the spacing is known to be in millimetres."""
    is_in_mm = prepared.has_spacing and (like is None or like.unit)
    return with_millilitres(table) if is_in_mm else table


@dataclass(frozen=True, eq=False)
class TissuePredictor(Model):
    """Fitted tissue classes. If the atlas guided them, it finds the brain of another head too."""

    @declared
    def predict(
        self,
        image: Image,
        *,
        mask: Mask = None,
        spacing: Spacing = None,
        channel_axis: ChannelAxis = "auto",
        stack_axis: StackAxis = None,
        affine: Affine = None,
    ) -> Segmentation:
        """Label another scan, whose values mean what they did in the fitted one."""
        classes = self.classes
        found = locate(
            image, mask, spacing, channel_axis, affine, atlas=isinstance(classes, GuidedModel)
        )
        layout = found.spacing, channel_axis, stack_axis
        prepared = PreparedImage(image, found.mask, *layout, blockwise=True, scale=self.scale)
        report = {
            key: value for key, value in self.report.items() if key not in _SCAN_SPECIFIC_KEYS
        }
        report |= {"basis": found.basis, "atlas": found.head is not None}
        if found.head is None or not isinstance(classes, GuidedModel):
            if isinstance(classes, GuidedModel) and classes.is_coarse:
                raise SegscopeError(
                    "Only the atlas tells this model's ventricles from other CSF, and it does not "
                    "fit this image; give a head scan with its orientation."
                )
            if self.names:
                require_brain_size(prepared)
            return self._labelled(prepared, report)
        found.head.quality.require_anatomy()
        guided, _ = fit_guided(prepared, found.head, np.array(affine), classes.settings, classes)
        report |= found.head.findings(counts_white=not guided.is_coarse)
        return self.result_type(prepared, guided, None, report, self)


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
    settings = TissueSettings(denoising, smoothness, field_degree, tolerance, max_iterations)
    head = found.head
    is_guided = n_classes == len(TISSUES) and not prepared.painted_ids
    if head and is_guided:
        head.quality.require_anatomy()
    known_lesions = KnownLesions.of(prepared, lesions)
    if head and is_guided:
        model, report = fit_guided(
            prepared, head, np.array(affine), settings, lesions=known_lesions
        )
        lesion_points = known_lesions.world_points(np.array(affine)) if known_lesions else None
        report |= head.findings(lesion_points, counts_white=not model.is_coarse)
        basis = f"{found.basis} The contrast is that of {head.quality.contrast}."
        if model.is_coarse:
            basis += f" {MERGED_TISSUES_NOTE}"
        report |= {"atlas": True, "basis": basis}
        result = TissueSegmentation(prepared, model, background, report)
        tissues = COARSE_TISSUES if model.is_coarse else TISSUES
        result.names = tuple(tissues[index].name for index in result.order)
        order = _NAMES_BY_BRIGHTNESS[head.quality.signs.contrast]
        if contrast and order != _NAMES_BY_BRIGHTNESS[contrast]:
            add_notes(result, [f"It is not {contrast}, as was set; the names follow the anatomy."])
    else:
        # No atlas was fitted to a series or a slice, so such an image may still show a whole head.
        if contrast or (are_tissues and atlas and affine is not None and mask is None):
            require_brain_size(prepared)
        unguided_model, report = fit_tissue(prepared, n_classes, settings)
        report |= {"contrast": contrast, "atlas": False, "basis": found.basis}
        result = TissueSegmentation(prepared, unguided_model, background, report)
        result.names = _NAMES_BY_BRIGHTNESS[contrast] if contrast else ()
        if head:
            report["basis"] = (
                "Within the brain it went by intensity alone, since the classes are your own."
            )
            add_notes(result, head.quality.notes)
        elif prepared.has_spacing:
            excess = excess_over_brain(prepared)
            if excess:
                add_notes(result, [f"These are not brain tissues: {excess} are more than a brain."])
    if known_lesions:
        result.count_as_white(known_lesions)
    return result
