"""The table of a slide's objects, which is too long for its record and is kept in parts."""

import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from napari_segscope import io
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.parameters import Array
from napari_segscope.io.digests import digest_of_text
from napari_segscope.study.batch.record_fields import Record
from napari_segscope.study.batch.records import objects_path


def write_parts(out: Path, record: Record, parts: Iterable[pd.DataFrame]) -> Iterator[pd.DataFrame]:
    """Store and yield each part in turn. After the last part, point the record to the file."""
    name = f"{digest_of_text(record.output)[:16]}.npz"
    with io.atomic_path(objects_path(out, name)) as draft, zipfile.ZipFile(draft, "w") as archive:
        for number, part in enumerate(parts):
            with archive.open(f"{number:06}.npy", "w", force_zip64=True) as file:
                np.save(file, _to_record_array(part), allow_pickle=False)
            headings = part.head(0).to_csv(index=False)
            yield part
    record.objects = headings
    record.objects_file = name


def read_parts(out: Path, record: Record) -> Iterator[pd.DataFrame]:
    """Yield the parts that `write_parts` stored."""
    try:
        with np.load(objects_path(out, record.objects_file)) as archive:
            for name in archive.files:
                yield pd.DataFrame(archive[name])
    except (OSError, ValueError, zipfile.BadZipFile) as error:
        raise SegscopeError(
            f"The stored measurements of {record.output} are missing or damaged; run the batch "
            "again."
        ) from error


def _to_record_array(table: pd.DataFrame) -> Array:
    """Convert a table to a record array with NumPy strings, which is saved without a pickle."""
    columns = [table[name].to_numpy() for name in table]
    plain = [each.astype(str) if each.dtype == object else each for each in columns]
    fields = [(str(name), each.dtype) for name, each in zip(table, plain, strict=True)]
    return np.rec.fromarrays(plain, dtype=fields)
