"""Stores arrays together with a versioned JSON description, in an npz file."""

import json
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.parameters import Array
from napari_segscope.io.atomic import atomic_path


def write_npz(path: Path, description: Mapping[str, Any], arrays: Mapping[str, Array]) -> None:
    """Save a `description`, which includes the `version`, and arrays of any kind."""
    plain: dict[str, Any] = {name: np.asarray(each) for name, each in arrays.items()}
    with atomic_path(path) as draft, draft.open("wb") as file:
        np.savez_compressed(file, description=json.dumps(description), **plain)


@contextmanager
def opened_npz(path: Path, newest: int) -> Iterator[tuple[dict[str, Any], Any]]:
    """Yield an npz file's description and arrays. Raise if its version is above `newest`."""
    try:
        with path.open("rb") as stream, np.lib.npyio.NpzFile(stream) as file:
            description = json.loads(file["description"].item())
            is_supported = description["version"] <= newest
            if is_supported:
                yield description, file
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise SegscopeError(f"{path} is damaged, so it was left where it is.") from error
    if not is_supported:
        raise SegscopeError(f"{path} comes from a newer napari-segscope; update to restore it.")
