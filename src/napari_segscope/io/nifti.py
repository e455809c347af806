"""Reads NIfTI, Analyze, MINC and MGZ, and writes NIfTI, with nibabel."""

import errno
import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import imagecodecs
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

# These header fields define the geometry. They are copied unchanged from an image to its labels.
_GEOMETRY_FIELDS = (
    *("qform_code", "quatern_b", "quatern_c", "quatern_d", "qoffset_x", "qoffset_y", "qoffset_z"),
    *("sform_code", "srow_x", "srow_y", "srow_z", "pixdim", "xyzt_units"),
)
# The keys are NIfTI's codes for metres and microns. Any other unit is taken as millimetres.
_MM_PER_UNIT = {1: 1000.0, 3: 0.001}
# Bits 3 to 5 of `xyzt_units` name the unit of the fourth axis. Its other codes are not of time.
_TIME_BITS = 0b111000
_SECONDS_PER_UNIT = {8: 1.0, 16: 1e-3, 24: 1e-6}
# This intent name marks a picture, such as a radiograph or a micrograph. It has no place in a
# patient, and is stored with its columns first.
_PICTURE_INTENT = b"segscope radio"
# This intent name marks a scan whose original file gave no voxel size.
_NO_SIZE_INTENT = b"segscope unsized"
# With these intent codes, the fourth axis holds channels or colours, and not time.
_VECTOR_INTENTS = (1004, 1005, 1006, 1007, 1010)
_COLOUR_INTENTS = (2003, 2004)
# The description field of saved labels holds this prefix and their kind.
_KIND_PREFIX = "segscope "
# If values are stored in steps of at most this size and all lie near whole numbers, that is no
# coincidence: they are scaled labels.
_FINE_STEP = 0.05
# libdeflate is up to four times as fast as the gzip stream that nibabel uses, but needs a whole
# file in memory. So it is used for files of at most this many uncompressed bytes.
_MAX_BYTES_AT_ONCE = 2**28
# nibabel compresses at this level too.
_GZIP_LEVEL = 1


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
        # The lowest three bits of `xyzt_units` name the unit of length.
        affine[:3] *= _MM_PER_UNIT.get(int(image.header["xyzt_units"]) % 8, 1.0)
        fields = _nifti_fields(image.header)
        intent = int(image.header["intent_code"])
    # NIfTI has three spatial axes, then time, then the components of a vector or a colour.
    components = "S" if intent in _COLOUR_INTENTS and data.shape[-1] in (3, 4) else "C"
    is_vector = data.ndim == 4 and intent in (*_VECTOR_INTENTS, *_COLOUR_INTENTS)
    further_letters = components if is_vector else f"T{components}??"
    letters = ("ZYX"[-data.ndim :] + further_letters)[: data.ndim]
    if data.dtype.names:
        data = structured_to_unstructured(data)
        letters = f"{letters}S"
    axes = Axes.of(letters, data.shape, path, "ZYX")
    n_axes = len(axes.space)
    data = axes.arranged(data)
    if fields and data.ndim > n_axes + (axes.channel_axis is not None):
        fields["frame_seconds"] = _frame_seconds(image.header)
    if fields and image.header["intent_name"] == _PICTURE_INTENT:
        data = data.swapaxes(-1, -n_axes)
        affine = itk.reversed_world(LPS_TO_RAS @ affine, n_axes)
    return [Scan.placed(data, affine, n_axes, channel_axis=axes.channel_axis, **fields)]


def write_labels(path: Path, labels: Array, like: Scan) -> None:
    """Write labels, with their kind."""
    _write(
        path, labels, like, "label", f"{_KIND_PREFIX}{like.label_kind}" if like.label_kind else ""
    )


def write_image(path: Path, image: Array, like: Scan) -> None:
    """Write a volume, or a series of them."""
    _write(path, image, like, "none", "")


def _write(path: Path, data: Array, like: Scan, intent: str, description: str) -> None:
    """Write a new header that holds the geometry of `like` and nothing else of it."""
    intent_name = b"" if like.unit else _NO_SIZE_INTENT
    if like.kind == "picture":
        intent_name = _PICTURE_INTENT
    data, like = itk.columns_first(data, like)
    if data.ndim > len(like.spacing):
        data = np.moveaxis(data if data.ndim == 4 else data[..., None], 0, -1)
    # NIfTI-1 stores the length of each axis as a signed 16-bit integer.
    image_type: Any = nib.Nifti1Image if max(data.shape) < 2**15 else nib.Nifti2Image
    image: Any = image_type(data, like.affine, dtype=data.dtype)
    header = image.header
    header.set_xyzt_units(like.unit)
    for name, value in like.nifti_geometry.items():
        header[name] = value
    # ITK cannot use a sheared sform, and refuses the file unless it has a qform to fall back on.
    if not like.nifti_geometry or (itk.is_sheared(like.affine) and not header["qform_code"]):
        header.set_qform(itk.without_shear(like.affine), "aligned")
    header.set_intent(intent, name=intent_name.decode())
    header["descrip"] = description
    _save(image_type(_in_file_order(np.asarray(data)), None, header), path)


def _in_file_order(data: Array) -> Array:
    """Return the data with its first axis contiguous, as NIfTI stores it, if a copy is affordable.

    nibabel's own reordering takes up to three times as long, since it jumps through the memory.
    """
    if data.flags.f_contiguous or data.nbytes > _MAX_BYTES_AT_ONCE:
        return data
    reordered = np.empty_like(data, order="F")
    # A plane of the first and the last axis is small enough for the processor's cache.
    for index in range(data.shape[1]):
        reordered[:, index] = data[:, index]
    return reordered


def _save(image: Any, path: Path) -> None:
    if suffix_of(path) == ".nii.gz" and image.dataobj.nbytes <= _MAX_BYTES_AT_ONCE:
        path.write_bytes(imagecodecs.gzip_encode(image.to_bytes(), level=_GZIP_LEVEL))
    else:
        # By its name alone, nibabel would write `a.Nii` as `a.nii`.
        image.to_file_map(image.make_file_map({"image": str(path)}))


@contextmanager
def _in_lower_case(path: Path) -> Iterator[Path]:
    """Yield the path with a lower-case suffix, through temporary links if necessary.

    nibabel changes the case of any other suffix, and then does not find the file.
    """
    suffix = suffix_of(path)
    parts = parts_of(path)
    stem = path.name[: -len(suffix)]
    header = ".hdr.gz" if suffix.endswith(".gz") else ".hdr"
    if suffix in ANALYZE and header not in parts:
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
    """Return the scaled voxel values, with the spatial axes first."""
    item_size = image.get_data_dtype().itemsize
    holder = image.file_map["image"]
    if isinstance(image, nib.Minc1Image):
        require_plausible_size(path, image.shape, item_size)
        data = np.asarray(image.dataobj)
        return np.moveaxis(data, 0, -1) if data.ndim == 4 else data
    file = Path(holder.filename)
    is_compressed = file.suffix in (".gz", ".mgz")
    ratio = BEST_DEFLATE_RATIO if is_compressed else 1
    require_plausible_size(path, image.shape, item_size, file.stat().st_size * ratio)
    n_bytes = image.dataobj.offset + math.prod(map(int, image.shape)) * item_size
    content = _decompress_at_once(file, n_bytes) if is_compressed else None
    with ImageOpener(str(file)) if content is None else BytesIO(content) as holder.fileobj:
        data = np.asarray(image.from_file_map(image.file_map, mmap=False).dataobj)
        # gzip verifies its checksum only when the stream is read to its end.
        holder.fileobj.read()
    return _restored_labels(data, abs(getattr(image.dataobj, "slope", 1)))


def _decompress_at_once(file: Path, n_bytes: int) -> Any:
    """Return the content of a gzip file, if it is one intact stream of exactly `n_bytes`.

    For any other file the result is None. nibabel then reads that file, or reports its damage.
    """
    if n_bytes > _MAX_BYTES_AT_ONCE:
        return None
    compressed = file.read_bytes()
    # A gzip stream ends with the length of its content.
    if int.from_bytes(compressed[-4:], "little") != n_bytes:
        return None
    with suppress(imagecodecs.GzipError, ValueError):
        content = imagecodecs.gzip_decode(compressed, out=n_bytes)
        if len(content) == n_bytes:
            return content
    return None


def _restored_labels(data: Array, step: float) -> Array:
    """Round labels that were stored with a scale factor, and leave any other values unchanged.

    SPM and nibabel stretch labels over the range of an integer type, so that 1 reads as 0.9999.
    """
    if step > _FINE_STEP:
        return data
    whole = data.round()
    # Storing a whole number moves it by at most half a step.
    return whole if np.abs(data - whole).max() <= 0.51 * step else data


def _frame_seconds(header: Any) -> float | None:
    """Return the time between frames in seconds, or None.

    A step without a unit is ignored, since most programs write 1 there by default.
    """
    unit = _SECONDS_PER_UNIT.get(int(header["xyzt_units"]) & _TIME_BITS, 0.0)
    seconds = float(header["pixdim"][4]) * unit
    return float(f"{seconds:.7g}") if 0 < seconds < np.inf else None


def _nifti_fields(header: Any) -> dict[str, Any]:
    """Return the fields of a `Scan` that a NIfTI header gives."""
    description = header["descrip"].item().decode("latin-1")
    fields: dict[str, Any] = {
        "is_labels": header.get_intent()[0] == "label",
        "label_kind": label_kind(description.partition(_KIND_PREFIX)[2]),
    }
    intent_name = header["intent_name"].item()
    is_picture = intent_name in (_PICTURE_INTENT, ROWS_FIRST_NIFTI_PICTURE)
    if is_picture:
        fields["kind"] = "picture"
    else:
        fields["nifti_geometry"] = {name: header[name].tolist() for name in _GEOMETRY_FIELDS}
    if is_picture or intent_name == _NO_SIZE_INTENT:
        fields["unit"] = "mm" if header["xyzt_units"] else None
    return fields
