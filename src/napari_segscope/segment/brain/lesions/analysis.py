"""The analysis of a FLAIR, which is cached so that runs at other sensitivities are quick."""

import zlib
from dataclasses import dataclass, replace
from typing import Any, Self
from weakref import WeakKeyDictionary

import numpy as np

from napari_segscope.core import progress
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.label_table import millilitres
from napari_segscope.core.parameters import Array
from napari_segscope.geometry.scan import Scan
from napari_segscope.segment.brain.alignment import Alignment
from napari_segscope.segment.brain.anatomy import FLUID, PARENCHYMA
from napari_segscope.segment.brain.atlas import head_atlas
from napari_segscope.segment.brain.head import Head, fit_head
from napari_segscope.segment.brain.lesions.features import Candidates
from napari_segscope.segment.brain.lesions.locations import LocationZones, T1Anatomy
from napari_segscope.segment.brain.lesions.model import (
    DEFAULT_SENSITIVITY,
    LesionProbabilities,
    shipped_model,
)
from napari_segscope.segment.brain.lesions.normalised_flair import NormalisedFlair
from napari_segscope.segment.brain.locating import require_head
from napari_segscope.segment.brain.voxels import Voxels, stratified_indices

# The brain's share of the inside of the skull is judged from this many voxels.
_VOLUME_SAMPLE = 100_000


@dataclass(frozen=True, eq=False)
class Analysis:
    """A FLAIR's lesions at every sensitivity, and the anatomy around them."""

    flair: NormalisedFlair
    probabilities: LesionProbabilities
    zones: LocationZones
    report: dict[str, Any]

    @classmethod
    def of(cls, scan: Scan, mask: Array | None) -> Self:
        """Analyse a scan with one channel. Anything but a FLAIR of a head is refused."""
        found, head = require_head(scan.data, mask, None, None, scan.affine)
        _require_flair(head)
        progress.report("Finding lesions")
        flair = NormalisedFlair.of(scan.data, np.asarray(found.mask), scan.affine, head)
        progress.report("Finding lesions", 0.3)
        probabilities = LesionProbabilities(Candidates(flair), shipped_model())
        progress.report("Finding lesions", 0.8)
        lesions = np.flatnonzero(probabilities.lesions(DEFAULT_SENSITIVITY) > 0)
        report = head.findings(flair.box.world_points(lesions)) | _volumes(scan.data, flair, head)
        return cls(flair, probabilities, LocationZones.of(flair), report | {"used_t1": False})

    def with_t1(self, anatomy: T1Anatomy) -> Self:
        """Return the analysis with locations from the T1's anatomy, or with a note on why not."""
        anatomy = anatomy.within(self.flair)
        if anatomy.labels is None:
            note = f"The T1 was not used, so the locations rest on the FLAIR. {anatomy.fault}"
            notes = [*self.report.get("notes", ()), note]
            return replace(self, report=self.report | {"notes": notes})
        zones = self.zones.with_structures(
            self.flair, anatomy.labels, self.probabilities.probability()
        )
        return replace(self, zones=zones, report=self.report | {"used_t1": True})


def _require_flair(head: Head) -> None:
    """Refuse a head of any other contrast than FLAIR."""
    advice = "choose the FLAIR of the same session."
    if head.quality.contrast is None:
        # The objection's first sentence says what the scan is, and the rest is other advice.
        reason = str(head.quality.objection).replace(";", ".").partition(". ")[0]
        raise SegscopeError(f"{reason}. Lesions are found on a FLAIR; {advice}")
    if head.quality.contrast != "FLAIR":
        raise SegscopeError(
            f"Lesions are found on a FLAIR, and this scan looks like a {head.quality.contrast}; "
            + advice
        )


def _volumes(volume: Array, flair: NormalisedFlair, head: Head) -> dict[str, float]:
    """Return the intracranial volume and the brain's volume, for the report."""
    inside = np.flatnonzero(flair.inside)
    sample = inside[stratified_indices(len(inside), _VOLUME_SAMPLE)]
    values = flair.box.crop(volume)[np.unravel_index(sample, flair.box.shape)]
    voxels = Voxels(flair.box.world_points(sample), head.downsampled.scaled(values))

    def is_brain(part: Voxels) -> Array:
        posteriors = head.alignment.posteriors(part, head_atlas().class_maps)
        fluid = posteriors[:, FLUID].max(axis=1)
        return np.asarray(posteriors[:, PARENCHYMA].max(axis=1) > fluid)

    intracranial_ml = float(millilitres(len(inside) * flair.box.voxel_mm3))
    brain_share = float(voxels.joined(is_brain).mean())
    return {"intracranial_ml": intracranial_ml, "brain_ml": brain_share * intracranial_ml}


# An analysis is kept as long as the atlas's fit under it, so `forget_fit` drops both.
_analyses: WeakKeyDictionary[Alignment, dict[Any, Analysis]] = WeakKeyDictionary()
_latest_t1: dict[Any, T1Anatomy] = {}


def analysis_of(scan: Scan, mask: Array | None, t1: Scan | None) -> Analysis:
    """Return the analysis of these inputs, from the cache unless one of them has changed."""
    flair_key = _checksums(scan.data, scan.affine, mask)
    t1_key = None if t1 is None else (flair_key, _checksums(t1.data, t1.affine))
    anatomy = None
    # The T1 comes first, since only the atlas's latest fit is kept, and that must be the FLAIR's.
    if t1 is not None:
        anatomy = _latest_t1.get(t1_key) or T1Anatomy.of(t1, scan)
        _latest_t1.clear()
        _latest_t1[t1_key] = anatomy

    head = fit_head(scan.data, scan.affine, mask)
    cached = {} if head is None else _analyses.get(head.alignment, {})
    without_t1 = cached.get(flair_key) or Analysis.of(scan, mask)
    latest: dict[Any, Analysis] = {flair_key: without_t1}
    if anatomy is not None:
        latest[t1_key] = cached.get(t1_key) or without_t1.with_t1(anatomy)
    if head is not None:
        _analyses[head.alignment] = latest
    return latest.get(t1_key, without_t1)


def _checksums(*arrays: Array | None) -> tuple[Any, ...]:
    """Return a key that is equal for arrays with the same content and memory layout."""
    return tuple(
        None if each is None else (each.shape, each.strides, zlib.crc32(each.ravel("K").data))
        for each in arrays
    )
