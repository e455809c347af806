"""What can be wrong with a file, as sentences."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from napari_segscope.core.errors import SegscopeError, require_memory, shape_text
from napari_segscope.core.progress import Cancelled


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
