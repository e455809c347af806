"""NIfTI, Analyze, MINC and MGZ, through nibabel."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import nibabel as nib
import numpy as np
from nibabel.openers import ImageOpener
from numpy.lib.recfunctions import structured_to_unstructured

from napari_segscope.core.kinds import label_kind
from napari_segscope.core.parameters import Array
from napari_segscope.geometry.scan import LPS_TO_RAS, Scan
from napari_segscope.io import itk
from napari_segscope.io.axes import Axes
from napari_segscope.io.errors import BEST_DEFLATE_RATIO, require_plausible_size, unsupported_error
from napari_segscope.io.formats import ANALYZE, parts_of, suffix_of
from napari_segscope.io.migrations import ROWS_FIRST_NIFTI_PICTURE

_GEOMETRY_FIELDS = (
    *("qform_code", "quatern_b", "quatern_c", "quatern_d", "qoffset_x", "qoffset_y", "qoffset_z"),
    *("sform_code", "srow_x", "srow_y", "srow_z", "pixdim", "xyzt_units"),
)
_MM_PER_UNIT = {1: 1000.0, 3: 0.001}
"""By NIfTI's codes for metres and microns. A scan that names no unit is in millimetres."""
# Bits 3 to 5 of `xyzt_units` name the unit of the fourth axis. Its other codes are not of time.
_TIME_BITS = 0b111000
_SECONDS_PER_UNIT = {8: 1.0, 16: 1e-3, 24: 1e-6}
# This intent name marks a picture, such as a radiograph or a micrograph. It has no place in a
# patient, and is stored with its columns first.
_PICTURE = b"segscope radio"
# This one marks a scan whose file gave no size.
_NO_SIZE = b"segscope unsized"
_VECTOR_INTENTS = (1004, 1005, 1006, 1007, 1010)
_COLOUR_INTENTS = (2003, 2004)
_KIND = "segscope "
"""Opens the description of labels, before their kind."""
_FINE_STEP = 0.05
"""Values stored in steps this fine do not all lie next to whole numbers by chance."""


def read(path: Path) -> list[Scan]:
    """Read any volume that nibabel knows."""
    with _in_lower_case(path) as plain:
        image: Any = nib.load(plain, mmap=False)
        if isinstance(image, nib.Cifti2Image):
            raise unsupported_error(path, "CIFTI's values on a surface", "give a volume")
        data = _voxels(image, path)
    affine = image.affine.copy()
    fields = dict[str, Any]()
    intent = 0
    if isinstance(image, nib.Nifti1Pair):
        affine[:3] *= _MM_PER_UNIT.get(int(image.header["xyzt_units"]) % 8, 1.0)
        fields = _nifti_fields(image.header)
        intent = int(image.header["intent_code"])
    components = "S" if intent in _COLOUR_INTENTS and data.shape[-1] in (3, 4) else "C"
    is_vector = data.ndim == 4 and intent in (*_VECTOR_INTENTS, *_COLOUR_INTENTS)
    letters = "ZYX"[-data.ndim :] + (components if is_vector else f"T{components}??")
    letters = letters[: data.ndim]
    if data.dtype.names:
        data = structured_to_unstructured(data)
        letters = f"{letters}S"
    axes = Axes.of(letters, data.shape, path, "ZYX")
    n_axes = len(axes.space)
    data = axes.arranged(data)
    if fields and data.ndim > n_axes + (axes.channel_axis is not None):
        fields["frame_seconds"] = _frame_seconds(image.header)
    if fields and image.header["intent_name"] == _PICTURE:
        data = data.swapaxes(-1, -n_axes)
        affine = itk.reversed_world(LPS_TO_RAS @ affine, n_axes)
    return [Scan.placed(data, affine, n_axes, channel_axis=axes.channel_axis, **fields)]


def write_labels(path: Path, labels: Array, like: Scan) -> None:
    """Write labels, with their kind."""
    _write(path, labels, like, "label", f"{_KIND}{like.label_kind}" if like.label_kind else "")


def write_image(path: Path, image: Array, like: Scan) -> None:
    """Write a volume, or a series of them."""
    _write(path, image, like, "none", "")


def _write(path: Path, data: Array, like: Scan, intent: str, description: str) -> None:
    """Write a new header that holds the geometry of `like` and nothing else of it."""
    mark = b"" if like.unit else _NO_SIZE
    if like.kind == "picture":
        mark = _PICTURE
    data, like = itk.columns_first(data, like)
    if data.ndim > len(like.spacing):
        data = np.moveaxis(data if data.ndim == 4 else data[..., None], 0, -1)
    image_type: Any = nib.Nifti1Image if max(data.shape) < 2**15 else nib.Nifti2Image
    image: Any = image_type(data, like.affine, dtype=data.dtype)
    header = image.header
    header.set_xyzt_units(like.unit)
    for name, value in like.nifti_geometry.items():
        header[name] = value
    # ITK cannot use a sheared sform, and refuses the file unless it has a qform to fall back on.
    if not like.nifti_geometry or (itk.is_sheared(like.affine) and not header["qform_code"]):
        header.set_qform(itk.without_shear(like.affine), "aligned")
    header.set_intent(intent, name=mark.decode())
    header["descrip"] = description
    # By its name alone, nibabel would write `a.Nii` as `a.nii`.
    image_type(data, None, header).to_file_map(image_type.make_file_map({"image": str(path)}))


@contextmanager
def _in_lower_case(path: Path) -> Iterator[Path]:
    """The path with its suffix in lower case, by links if need be: nibabel respells any other."""
    suffix = suffix_of(path)
    parts = parts_of(path)
    stem = path.name[: -len(suffix)]
    if suffix in ANALYZE and (header := f".hdr{suffix[4:]}") not in parts:
        raise FileNotFoundError(errno.ENOENT, "No header", stem + header)
    plain = {path.with_name(stem + part): file for part, file in parts.items()}
    if all(name.exists() and name.samefile(file) for name, file in plain.items()):
        yield path.with_name(stem + suffix)
        return
    with TemporaryDirectory() as folder:
        for name, file in plain.items():
            Path(folder, name.name).symlink_to(file.resolve())
        yield Path(folder, stem + suffix)


def _voxels(image: Any, path: Path) -> Array:
    """The scaled values, with the spatial axes first."""
    item_size = image.get_data_dtype().itemsize
    holder = image.file_map["image"]
    if isinstance(image, nib.Minc1Image):
        require_plausible_size(path, image.shape, item_size)
        data = np.asarray(image.dataobj)
        return np.moveaxis(data, 0, -1) if data.ndim == 4 else data
    file = Path(holder.filename)
    ratio = BEST_DEFLATE_RATIO if file.suffix in (".gz", ".mgz") else 1
    require_plausible_size(path, image.shape, item_size, file.stat().st_size * ratio)
    with ImageOpener(str(file)) as holder.fileobj:
        data = np.asarray(image.from_file_map(image.file_map, mmap=False).dataobj)
        holder.fileobj.read()  # gzip compares its checksum only at the end
    return _restored_labels(data, abs(getattr(image.dataobj, "slope", 1)))


def _restored_labels(data: Array, step: float) -> Array:
    """SPM and nibabel stretch labels over the range of an integer type, so 1 reads as 0.9999."""
    if step > _FINE_STEP:
        return data
    whole = data.round()
    return whole if np.abs(data - whole).max() <= 0.51 * step else data


def _frame_seconds(header: Any) -> float | None:
    """A step without a unit is not trusted, since most programs write 1 there by default."""
    unit = _SECONDS_PER_UNIT.get(int(header["xyzt_units"]) & _TIME_BITS, 0.0)
    seconds = float(header["pixdim"][4]) * unit
    return float(f"{seconds:.7g}") if 0 < seconds < np.inf else None


def _nifti_fields(header: Any) -> dict[str, Any]:
    description = header["descrip"].item().decode("latin-1")
    fields: dict[str, Any] = {
        "is_labels": header.get_intent()[0] == "label",
        "label_kind": label_kind(description.partition(_KIND)[2]),
    }
    mark = header["intent_name"].item()
    is_picture = mark in (_PICTURE, ROWS_FIRST_NIFTI_PICTURE)
    if is_picture:
        fields["kind"] = "picture"
    else:
        fields["nifti_geometry"] = {name: header[name].tolist() for name in _GEOMETRY_FIELDS}
    if is_picture or mark == _NO_SIZE:
        fields["unit"] = "mm" if header["xyzt_units"] else None
    return fields
