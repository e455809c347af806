"""The file format of all trained models: plain arrays in a NumPy archive, with a header.

The header is JSON. It gives the kind of model and the version of that kind's format.
"""

import hashlib
import io
import json
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.parameters import Array

T = TypeVar("T")

SUFFIX = ".segmodel"


@dataclass(frozen=True)
class ModelKind:
    """A kind of model that a file may hold."""

    signature: str
    """The value of `kind` in the file's header."""
    newest_format: int
    title: str
    use: str
    """Advice for a user who gave such a file to the wrong method."""


CLASSIFIER = ModelKind(
    "napari-segscope classifier",
    2,
    "a pixel classifier",
    "run it with classify (Label with a model)",
)
OBJECTS = ModelKind(
    "napari-segscope objects", 1, "a model of objects", "run it with objects (Find objects)"
)
_KINDS = {kind.signature: kind for kind in (CLASSIFIER, OBJECTS)}
_FAMILY = "napari-segscope "


def header_array(text: str) -> Array:
    """Return the header's JSON as an array, since NumPy would pickle anything else."""
    return np.frombuffer(text.encode(), np.uint8)


def to_bytes(arrays: Mapping[str, Array]) -> bytes:
    """Return the content of a file with these arrays, one of which is the "header"."""
    stream = io.BytesIO()
    np.savez_compressed(stream, **arrays)  # type: ignore[arg-type]
    return stream.getvalue()


def digest(arrays: Mapping[str, Array]) -> str:
    """Return a short hash of a model's content, which does not depend on its file's name."""
    hasher = hashlib.sha256()
    for array in arrays.values():
        hasher.update(array.tobytes())
    return f"sha256:{hasher.hexdigest()[:16]}"


def kind_in(path: str | os.PathLike[str]) -> ModelKind:
    """Return the kind of model that a file holds."""
    with _opened(Path(path).expanduser()) as (kind, _, _):
        return kind


def load(path: Path, wanted: ModelKind, build: Callable[[dict[str, Any], Any], T]) -> T:
    """Return the model that `build` makes of a file's header and arrays.

    Any exception that `build` raises is reported as a damaged file.
    """
    with _opened(path) as (kind, header, archive):
        if kind != wanted:
            raise SegscopeError(f"{path.name} holds {kind.title}, not {wanted.title}; {kind.use}.")
        return build(header, archive)


def checked_array(archive: Any, name: str, dtype: Any, *shape: int) -> Array:
    """Return one array of a file, after checking its shape, since kernels check no index."""
    found = np.ascontiguousarray(archive[name], dtype)
    require(found.shape == shape and np.isfinite(found).all())
    return found


def require(condition: object) -> None:
    """Report the file that is being loaded as damaged unless the condition is true."""
    if not condition:
        raise ValueError("the parts of the model do not fit together")


@contextmanager
def _opened(path: Path) -> Iterator[tuple[ModelKind, dict[str, Any], Any]]:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise SegscopeError(f"Cannot read the model {path.name}: {error.strerror}.") from None
    try:
        with np.lib.npyio.NpzFile(io.BytesIO(content), allow_pickle=False) as archive:
            header = json.loads(archive["header"].tobytes())
            require(header["kind"].startswith(_FAMILY))
            kind = _KINDS.get(header["kind"])
            if kind is None or header["format"] > kind.newest_format:
                raise SegscopeError(
                    f"{path.name} is a model from a newer release (format {header['format']}); "
                    "upgrade napari-segscope."
                )
            yield kind, header, archive
    except SegscopeError:
        raise
    # zipfile, zlib, NumPy and pydantic each have errors of their own.
    except Exception:
        raise SegscopeError(
            f"{path.name} is damaged, or is no model saved by napari-segscope; choose another "
            "copy, or teach the model again."
        ) from None
