"""Reads any supported file, either alone or onto the grid of another image."""

from __future__ import annotations

from pathlib import Path

from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.kinds import LabelClass
from napari_segscope.core.notes import note
from napari_segscope.core.parameters import Array
from napari_segscope.geometry.binding import one_channel
from napari_segscope.geometry.grids import align
from napari_segscope.geometry.resampling import uses_linear_interpolation
from napari_segscope.geometry.scan import Scan
from napari_segscope.io import formats
from napari_segscope.io.errors import require_present
from napari_segscope.io.file_source import OutlineSource, file_sources, import_reader
from napari_segscope.io.segments import segment_named, single_layer
from napari_segscope.io.source import Source

__all__ = ["LabelClass", "Scan", "read", "read_aligned", "read_all"]

# An error message lists at most this many series.
_MAX_LISTED = 30


def read(
    path: str | Path,
    series: int | str | None = None,
    *,
    like: Scan | None = None,
    keep_names: bool = False,
) -> Scan:
    """Read a scan, a picture or labels.

    Parameters
    ----------
    path
        A file, an OME-Zarr folder or a folder of DICOM files. One slice of a series is read alone,
        with a logged note.
    series
        Where it holds several, the number, description or name of one: a DICOM series, an image
        of a TIFF or OME-Zarr, a microscope's scene, the labels stored with an OME-Zarr image, or a
        segment. Of outlines: "detections", "nuclei" or "annotations", or else "objects" for one
        id per outline, or "classes" for one id per class.
    like
        For QuPath's or ImageJ's outlines, the image that they were drawn on. Without it they lie on
        a grid that just holds them, until they are used with an image. Other files ignore it.
    keep_names
        Name a DICOM series after its folder or file, although that may name the patient.

    Returns
    -------
    Scan
        The pixels in the file's own voxel order, with their geometry.
    """
    path = Path(path).expanduser()
    found = sources_in(path, keep_names)
    if isinstance(found[0], OutlineSource):
        return found[0].read(None if series is None else str(series), like)
    if series is None and len(found) > 1 and formats.suffix_of(path) in formats.WITH_SEVERAL_IMAGES:
        note(f"{path.name} holds {len(found)} images; the first was read, as no series was chosen.")
        return found[0].read()
    if series is None or len(found) > 1:
        return _chosen(found, series).read()
    (only,) = found
    matches = _matching([only, *only.attached()], series)
    if matches:
        return matches[0].read()
    layers = only.read_layers()
    segment = segment_named(layers, str(series))
    if segment:
        return segment
    # If the file offers nothing to choose from, `series` is ignored.
    is_plain = only.number is None and not layers[0].classes and not only.attached()
    return single_layer(layers) if is_plain else _chosen([only, *only.attached()], series).read()


def read_all(path: str | Path, *, keep_names: bool = False) -> list[Scan]:
    """Read all that a file or folder holds.

    Parameters
    ----------
    path
        As for `read`.
    keep_names
        As for `read`.

    Returns
    -------
    list of Scan
        Each series or position, the labels stored with it, and a layer for each set of segments
        that do not overlap.
    """
    found = sources_in(Path(path).expanduser(), keep_names)
    return [scan for source in found for scan in with_attached(source)]


def with_attached(source: Source) -> list[Scan]:
    """Read the layers of a source, and of the labels that are stored with it."""
    return [scan for each in (source, *source.attached()) for scan in each.read_layers()]


def sources_in(path: Path, keep_names: bool = False) -> list[Source]:
    """Return the images of a file or store, or the series of a DICOM folder. Raise if none."""
    require_present(path)
    may_be_dicom = path.is_dir() or formats.may_be_dicom(path)
    if formats.is_zarr(path) or formats.outline_format(path) or not may_be_dicom:
        return file_sources(path)
    dicom = import_reader("dicom.grouping", Path("DICOM"))
    found: list[Source] = dicom.list_series(path, keep_names)
    if not found:
        raise dicom.no_image(path)
    return found


def whole_sources_in(path: Path) -> list[Source]:
    """Return sources like `sources_in`, except that a DICOM slice gives its whole series."""
    if formats.is_dicom_file(path):
        series: Source | None = import_reader("dicom.grouping", Path("DICOM")).series_around(path)
        if series is not None:
            return [series]
    return sources_in(path)


def _matching(found: list[Source], wanted: int | str | None) -> list[Source]:
    """Return the sources whose number, description or name is `wanted`."""
    key = str(wanted).casefold()
    return [each for each in found if wanted is None or key in map(str.casefold, each.keys)]


def _chosen(found: list[Source], wanted: int | str | None) -> Source:
    """Return the one source that matches `wanted`, or raise an error that lists the choices."""
    matches = _matching(found, wanted)
    if len(matches) == 1:
        return matches[0]
    problem = f"are {len(matches)} series" if matches else f"is no series {wanted!r}"
    titles = [each.title for each in matches or found]
    listed = "; ".join(titles[:_MAX_LISTED])
    if len(titles) > _MAX_LISTED:
        listed += "; and others"
    raise SegscopeError(
        f"There {problem} here; choose by number, description or name from {listed}."
    )


def read_aligned(path: str | Path | Scan, like: Scan) -> Array:
    """Read a mask, a reference or a further contrast as an array on the grid of another image.

    Axes are reordered and flipped as needed. A scan on another grid is resampled by the headers,
    with a logged note; one of the same shape in another place is an error. QuPath's and
    ImageJ's outlines are filled on that grid, lazily if it is a slide's.

    Parameters
    ----------
    path
        The file or, for one of several DICOM series, its `Scan`.
    like
        The image whose grid is wanted.

    Returns
    -------
    ndarray
        The values in the shape of `like`. Labels are never blended.
    """
    other = one_channel(path.drawn_on(like) if isinstance(path, Scan) else read(path, like=like))
    return align(other, like, is_labels=not uses_linear_interpolation(other, "automatic")).data
