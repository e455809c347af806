"""A raw data set for nnU-Net 2, whose labels must count up from 0 without a gap."""

import json
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from napari_segscope import io
from napari_segscope.core import progress
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.kinds import NUMBERING_KINDS, Kind
from napari_segscope.core.parameters import Array
from napari_segscope.io.inference import as_labels_if_they_are
from napari_segscope.io.itk import is_sheared
from napari_segscope.ndimage.contingency import distinct_ids, renumber
from napari_segscope.study.export.writer import Writer, frames, in_memory, write_tiff
from napari_segscope.study.inspection import MOST_CLASSES
from napari_segscope.study.review.items import Item

# All numbered objects are exported as one class with this name.
_OBJECT_CLASS = "object"
# nnU-Net gives these two names a meaning: the first must be 0, and the second the highest number.
_BACKGROUND = "background"
_IGNORE = "ignore"


class NnUNet(Writer):
    """Writes `imagesTr`, `labelsTr` and `dataset.json`. Classes are matched by name."""

    title = "nnU-Net data set"

    def __init__(self, folder: Path, items: Sequence[Item]) -> None:
        super().__init__(folder, items)
        self._names = _class_names(items)
        self._numbers = _class_numbers(self._names)
        # Every image must have the same number of dimensions and of channels as the first.
        self._image_form: tuple[int, int] | None = None
        self._n_cases = 0
        self._n_sheared = 0

    def add(self, name: str, image: io.Scan, labels: io.Scan) -> None:
        """Write one input, a file for each channel."""
        form = len(image.spacing), image.n_channels
        self._image_form = self._image_form or form
        if form != self._image_form:
            n_dimensions, n_channels = self._image_form
            raise SegscopeError(
                f"nnU-Net needs images of one kind, but {image.name} is {form[0]}D with {form[1]} "
                f"channels and the first is {n_dimensions}D with {n_channels}; reject one kind, "
                "or review them apart."
            )
        names = self._names[image.name]
        if self._suffix != ".tif" and is_sheared(image.affine):
            self._n_sheared += 1
        for case, channels, ids in frames(name, image, labels):
            found = distinct_ids(ids)
            numbers = [self._numbers[names[each]] if each else 0 for each in found.tolist()]
            classes = renumber(ids, found, np.array(numbers))
            classes = classes.astype(np.min_scalar_type(len(self._numbers)))
            files = {
                Path("imagesTr", f"{case}_{number:04}"): _finite(channel)
                for number, channel in enumerate(channels)
            }
            for path, pixels in (files | {Path("labelsTr", case): classes}).items():
                if self._suffix == ".tif":
                    write_tiff(self.folder / f"{path}.tif", pixels, "YX")
                else:
                    io.write_image(self.folder / f"{path}.nii.gz", pixels, image.with_data(pixels))
            self._n_cases += 1

    def finish(self) -> list[str]:
        """Write `dataset.json`."""
        assert self._image_form is not None
        description = {
            "channel_names": {str(n): f"channel {n}" for n in range(self._image_form[1])},
            "labels": self._numbers,
            "numTraining": self._n_cases,
            "file_ending": self._suffix,
        }
        if self._suffix == ".tif":
            description["overwrite_image_reader_writer"] = "NaturalImage2DIO"
        (self.folder / "dataset.json").write_text(json.dumps(description, indent=2), "ascii")
        listed = (f"{number} {name}" for name, number in self._numbers.items())
        notes = [f"Its labels are {', '.join(listed)}."]
        if self._n_sheared:
            notes.append(
                f"The slices of {self._n_sheared} are sheared, as by gantry tilt; nnU-Net reads "
                "them as a straight stack."
            )
        return notes

    @property
    def _suffix(self) -> str:
        return ".tif" if self._image_form and self._image_form[0] == 2 else ".nii.gz"


def _finite(channel: Array) -> Array:
    """Replace NaN and infinity, which nnU-Net refuses, with the lowest finite value."""
    is_finite = np.isfinite(channel)
    if is_finite.all():
        return channel
    darkest = channel[is_finite].min() if is_finite.any() else 0
    return np.where(is_finite, channel, darkest)


def _class_numbers(names: dict[str, dict[int, str]]) -> dict[str, int]:
    """Number the classes in the order of their lowest labels, from background to `ignore`."""
    by_label = sorted(pair for each in names.values() for pair in each.items())
    classes = list(dict.fromkeys([_BACKGROUND, *(name for _, name in by_label)]))
    classes.sort(key=lambda name: name == _IGNORE)
    return {name: number for number, name in enumerate(classes)}


def _nnunet_spelling(name: str) -> str:
    plain = name.strip().casefold()
    return plain if plain in (_BACKGROUND, _IGNORE) else name


def _class_names(items: Sequence[Item]) -> dict[str, dict[int, str]]:
    """Return the class name of each label of each input. All objects are of one class."""
    present = {}
    named = {}
    declared_kinds = {}
    # For each input with labels, this says whether they look like numbered objects.
    object_votes = []
    for index, item in enumerate(items):
        with (
            progress.one_of(f"Listing the classes of {item.name}", index, len(items)),
            suppress(SegscopeError),
        ):
            stored = item.stored_labels()
            assert stored is not None
            labels = as_labels_if_they_are(
                replace(stored, data=in_memory(stored.data), is_labels=True)
            )
            present[item.name] = [each for each in distinct_ids(labels.data).tolist() if each]
            named[item.name] = {
                label: _nnunet_spelling(each.name) for label, each in labels.classes.items()
            }
            declared_kinds[item.name] = stored.label_kind or (
                Kind.CLASSES if labels.classes else None
            )
            if present[item.name]:
                object_votes.append(labels.label_kind in NUMBERING_KINDS)
    # A few objects and a few classes look alike in one image, so the whole study decides.
    ids = {label for each in present.values() for label in each}
    most_look_like_objects = 2 * sum(object_votes) > len(object_votes)
    any_declares_objects = any(kind in NUMBERING_KINDS for kind in declared_kinds.values())
    are_objects = most_look_like_objects and (len(ids) > MOST_CLASSES or any_declares_objects)
    names_by_label = defaultdict(set)
    for classes in named.values():
        for label, name in classes.items():
            names_by_label[label].add(name)

    def class_of(name: str, label: int) -> str:
        if named[name].get(label) in (_BACKGROUND, _IGNORE):
            return named[name][label]
        if declared_kinds[name] in NUMBERING_KINDS or (
            declared_kinds[name] is None and are_objects
        ):
            return _OBJECT_CLASS
        # An unnamed label takes its name from the other inputs, if they all agree.
        usual = (
            next(iter(names_by_label[label]))
            if len(names_by_label[label]) == 1
            else f"class {label}"
        )
        return named[name].get(label) or usual

    return {name: {label: class_of(name, label) for label in present[name]} for name in present}
