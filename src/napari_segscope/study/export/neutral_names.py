"""File names for a data set that may leave the lab, and the key to them, which stays behind."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import count
from pathlib import Path

import pandas as pd

from napari_segscope import io
from napari_segscope.io.dicom.grouping import subject_above
from napari_segscope.io.dicom.series import Series
from napari_segscope.study.batch.naming import as_text
from napari_segscope.study.review.items import Item

# A folder name with more digits than this may be a birth date or a patient's id.
_MAX_DIGITS = 3


def neutral_names(items: Iterable[Item]) -> dict[str, str]:
    """Return an export name for each NAME. Only a `sub-` label or short number shows a folder."""
    namesakes: dict[str, dict[str, io.Source]] = defaultdict(dict)
    for item in sorted(items, key=lambda each: each.name):
        if item.source is not None:
            namesakes[_own_name(item.source).casefold()][item.name] = item.source
    names: dict[str, str] = {}
    taken = {key for key, group in namesakes.items() if len(group) == 1}
    # Inputs with the same name are told apart by their subject, or else by a number.
    for group in namesakes.values():
        if len(group) == 1:
            names |= {name: _own_name(source) for name, source in group.items()}
            continue
        preferred = {name: _with_subject(source) for name, source in group.items()}
        spellings = [each.casefold() for each in preferred.values()]
        for name, stem in preferred.items():
            export_name = stem
            is_unique = spellings.count(stem.casefold()) == 1
            if not is_unique or stem.casefold() in taken:
                options = (f"{stem}_{number:03}" for number in count(1))
                export_name = next(each for each in options if each.casefold() not in taken)
            taken.add(export_name.casefold())
            names[name] = export_name
    return names


def write_key(folder: Path, data_set: Path, names: Mapping[str, str]) -> Path:
    """Save a table, in the study's `folder`, of the input behind each name in a data set."""
    numbers = ("" if number == 1 else f"_{number}" for number in count(1))
    paths = (folder / f"segscope_key_{data_set.name}{number}.csv" for number in numbers)
    path = next(each for each in paths if not each.exists())
    io.write_table(path, pd.DataFrame({"exported_as": names.values(), "input": names.keys()}))
    return path


def _own_name(source: io.Source) -> str:
    return as_text(source.neutral_name if isinstance(source, Series) else source.name)


def _with_subject(source: io.Source) -> str:
    """Return a source's name, with the label or number of its subject's folder if it has one."""
    name = _own_name(source)
    if isinstance(source, Series):
        return name
    folder = source.path.parent.name
    is_number = folder.isascii() and folder.isdigit() and len(folder) <= _MAX_DIGITS
    subject = subject_above(source.path)
    if not subject and is_number:
        subject = folder
    return f"{name}_{subject}" if subject and subject not in name else name
