"""Checks files, and turns the errors of reading them into messages for the user."""

import errno
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from napari_segscope.core.errors import SegscopeError, require_memory, shape_text
from napari_segscope.core.progress import Cancelled
from napari_segscope.geometry.scan import Scan

# No zlib or gzip stream expands to more than this many times its size.
BEST_DEFLATE_RATIO = 1032

# Parsers raise these built-in errors on purpose, for a damaged file. Any other may be a bug.
_PARSING_ERRORS = (ValueError, EOFError, OSError)
_UNSUPPORTED = re.compile(r"not (yet )?(supported|implemented)|unsupported|requires the", re.I)


@contextmanager
def explain_errors(path: Path) -> Iterator[None]:
    """Turn any error from reading `path` into a `SegscopeError` with a one-sentence message."""
    try:
        yield
    except (SegscopeError, Cancelled):
        raise
    except Exception as error:
        raise _explained(path, error) from error


def _explained(path: Path, error: Exception) -> SegscopeError:
    """Choose the message for an error. The file is blamed only if it is likely to be at fault."""
    message = " ".join(str(error).replace(str(path), path.name).split()).rstrip(".")
    match error:
        case ImportError():
            return library_error(path, error)
        case FileNotFoundError():
            missing = Path(error.filename or path).name
            cause = f"needs {missing}, which is missing; put it in the same folder"
        case PermissionError():
            cause = "may not be read; check its permissions, and that no other program holds it"
        # A seek out of range gives EINVAL, which points to a damaged file and not to the disk.
        case OSError() if error.errno not in (None, errno.EINVAL):
            cause = f"could not be read ({error.strerror}); check the disk and try again"
        case MemoryError():
            cause = "claims more data than memory holds; check the file, or save it as OME-Zarr"
        case _ if isinstance(error, NotImplementedError) or _UNSUPPORTED.search(message):
            return unsupported_error(path, f"a feature that its reader lacks ({message})")
        case _ if isinstance(error, _PARSING_ERRORS) or type(error).__module__ != "builtins":
            return damaged_error(path)
        case _:
            cause = (
                f"could not be read, perhaps through no fault of its own ({type(error).__name__}: "
                f"{message}); if another program opens it, please report this"
            )
    return SegscopeError(f"{path.name} {cause}.")


def library_error(path: Path, error: Exception) -> SegscopeError:
    """Return the error for a library that fails to import."""
    return SegscopeError(
        f"A library that reads {path.name} could not be loaded ({error}); the file is not at "
        "fault, so install that library again."
    )


def unsupported_error(
    path: Path, feature: str, advice: str = "save it in another form"
) -> SegscopeError:
    """Return the error for a valid file with a feature that cannot be read."""
    return SegscopeError(f"{path.name} has {feature}, which is not supported; {advice}.")


def require_present(path: Path) -> None:
    """Raise if the path does not exist."""
    if not path.exists():
        raise SegscopeError(f"There is no file or folder {path}; check the name.")


def read_text(path: Path) -> str:
    """Read a UTF-8 text file, which may start with a byte order mark."""
    with explain_errors(path):
        try:
            return path.read_text("utf-8-sig")
        except UnicodeDecodeError as error:
            raise SegscopeError(f"{path.name} is not UTF-8 text; save it as UTF-8.") from error


def damaged_error(path: Path) -> SegscopeError:
    """Return the error for a file that cannot be parsed."""
    return SegscopeError(
        f"{path.name} is truncated or damaged, or is not what its name says; "
        "copy or export it again."
    )


def require_plausible_size(
    path: Path, shape: tuple[int, ...], item_size: float, capacity: float = math.inf
) -> None:
    """Refuse a header that claims more data than fit in memory, or in `capacity` bytes."""
    claimed = math.prod(map(int, shape)) * item_size
    if claimed > capacity:
        raise SegscopeError(
            f"{path.name} is truncated: its header claims {shape_text(shape)} values, more data "
            "than the file holds; copy or export it again."
        )
    require_memory(
        2 * claimed,
        f"the header of {path.name} claims {shape_text(shape)} values, so save it as OME-Zarr",
    )


def validate_scan(scan: Scan) -> Scan:
    """Return the scan in native byte order, or raise if it cannot be shown and segmented."""
    if scan.data.dtype.kind not in "buif":
        raise SegscopeError(
            f"{scan.name} holds {scan.data.dtype.name} values; save it as real numbers."
        )
    if len(scan.shape) < 2 or 0 in scan.shape:
        raise SegscopeError(f"{scan.name} is {shape_text(scan.shape)}; give a 2D or 3D image.")
    if not np.isfinite(scan.affine).all() or np.linalg.matrix_rank(scan.affine[:3, :3]) < 3:
        raise SegscopeError(
            f"The header of {scan.name} gives its voxels no size or direction; export it again."
        )
    if scan.data.dtype.isnative:
        return scan
    return replace(scan, data=scan.data.astype(scan.data.dtype.newbyteorder("=")))
