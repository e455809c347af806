"""What can be wrong with a file, as sentences."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from napari_segscope.core.errors import SegscopeError, require_memory, shape_text
from napari_segscope.core.progress import Cancelled
from napari_segscope.geometry.scan import Scan


@contextmanager
def explaining(path: Path) -> Iterator[None]:
    """Turn whatever a parser raises on a bad file into one sentence that names the file."""
    try:
        yield
    except (SegscopeError, Cancelled):
        raise
    except FileNotFoundError as error:
        missing = Path(error.filename or path).name
        raise SegscopeError(
            f"{path.name} needs {missing}, which is missing; put it in the same folder."
        ) from error
    except PermissionError as error:
        raise SegscopeError(f"{path.name} may not be read; check its permissions.") from error
    except MemoryError as error:
        raise SegscopeError(
            f"{path.name} claims more data than memory holds; check the file, or crop it."
        ) from error
    except Exception as error:
        raise damaged(path) from error


def damaged(path: Path) -> SegscopeError:
    """The error for a file that its parser gives up on."""
    return SegscopeError(
        f"{path.name} is truncated or damaged, or is not what its name says; "
        "copy or export it again."
    )


def require_room(
    path: Path, shape: tuple[int, ...], item_size: float, capacity: float = math.inf
) -> None:
    """Refuse a header that claims more than memory, or the file's `capacity` in bytes, holds."""
    claimed = math.prod(map(int, shape)) * item_size
    if claimed > capacity:
        raise SegscopeError(
            f"{path.name} is truncated: its header claims {shape_text(shape)} values, more data "
            "than the file holds; copy or export it again."
        )
    require_memory(
        2 * claimed, f"the header of {path.name} claims {shape_text(shape)} values, so crop it"
    )


def checked(scan: Scan) -> Scan:
    """A scan in this machine's byte order, if it is one that can be shown and segmented."""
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
