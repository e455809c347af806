"""The package's error type, and the checks of shape, type and memory that raise it."""

from typing import Any

import psutil

# A job of fewer bytes is not checked, because asking the system takes longer than the job.
_MIN_CHECKED_BYTES = 2**27


class SegscopeError(ValueError):
    """A request that cannot be met. The message is a sentence naming the cause and the cure."""


def shape_text(shape: tuple[int, ...]) -> str:
    """Return a shape as people write it: 181 x 217."""
    return " x ".join(map(str, shape)) or "a single number"


def require_shape(name: str, shape: tuple[int, ...], expected: tuple[int, ...]) -> None:
    """Refuse an array that does not lie on the image's grid."""
    if tuple(shape) != tuple(expected):
        raise SegscopeError(
            f"The shape of the {name} is {shape_text(shape)} but the image's is "
            f"{shape_text(expected)}; choose one made on this image."
        )


def require_real(name: str, array: Any) -> None:
    """Refuse an array, which may be lazy, of complex numbers, text or objects."""
    if array.dtype.kind not in "buif":
        raise SegscopeError(f"The {name} must hold real numbers, not {array.dtype}.")


def require_memory(n_bytes: float, cure: str = "work on a region of the image") -> None:
    """Refuse a job that needs more memory than is free. `cure` ends the error message."""
    if n_bytes < _MIN_CHECKED_BYTES:
        return
    available = psutil.virtual_memory().available
    if n_bytes > available:
        raise SegscopeError(
            f"This needs about {n_bytes / 1e9:.1f} GB of memory and only "
            f"{available / 1e9:.1f} GB is free; {cure}."
        )
