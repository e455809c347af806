"""What the files of all kinds of model share: plain arrays in NumPy's archive, under a header.

The header is JSON, and says the model's kind and the format of that kind.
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
    """The `kind` in its header."""
    newest_format: int
    title: str
    use: str
    """What to do with such a file, for somebody who gave it to the wrong method."""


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
    """The header's JSON as an array, since NumPy would pickle anything else."""
    return np.frombuffer(text.encode(), np.uint8)


def to_bytes(arrays: Mapping[str, Array]) -> bytes:
    """The content of a file with these arrays, one of which is the "header"."""
    stream = io.BytesIO()
    np.savez_compressed(stream, **arrays)  # type: ignore[arg-type]
    return stream.getvalue()


def digest(arrays: Mapping[str, Array]) -> str:
    """Stands for a model's content, wherever and under whatever name it is kept."""
    summed = hashlib.sha256()
    for array in arrays.values():
        summed.update(array.tobytes())
    return f"sha256:{summed.hexdigest()[:16]}"


def kind_in(path: str | os.PathLike[str]) -> ModelKind:
    """The kind of model that a file holds."""
    with _opened(Path(path).expanduser()) as (kind, _, _):
        return kind


def load(path: Path, wanted: ModelKind, build: Callable[[dict[str, Any], Any], T]) -> T:
    """What `build` makes of a file's header and arrays. Whatever it raises counts as damage."""
    with _opened(path) as (kind, header, archive):
        if kind != wanted:
            raise SegscopeError(f"{path.name} holds {kind.title}, not {wanted.title}; {kind.use}.")
        return build(header, archive)


def checked_array(archive: Any, name: str, dtype: Any, *shape: int) -> Array:
    """One of a file's arrays. Kernels check no index, so its shape is checked here."""
    found = np.ascontiguousarray(archive[name], dtype)
    require(found.shape == shape and np.isfinite(found).all())
    return found


def require(holds: object) -> None:
    """Treat the file that is being loaded as damaged unless this holds."""
    if not holds:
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
