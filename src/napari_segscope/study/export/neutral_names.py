"""The names in a data set, which is meant to leave the lab, and the key that stays behind."""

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

# A folder that is called by a longer number may be called by a birth date or a patient's id.
_MOST_DIGITS = 3


def neutral_names(items: Iterable[Item]) -> dict[str, str]:
    """For each NAME, one that holds no folder's name but a `sub-` label or a short number."""
    namesakes: dict[str, dict[str, io.Source]] = defaultdict(dict)
    for item in sorted(items, key=lambda each: each.name):
        if item.source is not None:
            namesakes[_own_name(item.source).casefold()][item.name] = item.source
    names: dict[str, str] = {}
    taken = {key for key, group in namesakes.items() if len(group) == 1}
    for group in namesakes.values():
        if len(group) == 1:
            names |= {name: _own_name(source) for name, source in group.items()}
            continue
        wishes = {name: _with_subject(source) for name, source in group.items()}
        spellings = [wish.casefold() for wish in wishes.values()]
        for name, wish in wishes.items():
            is_alone = spellings.count(wish.casefold()) == 1
            options = (f"{wish}_{number:03}" for number in count(1))
            if not is_alone or wish.casefold() in taken:
                wish = next(each for each in options if each.casefold() not in taken)
            taken.add(wish.casefold())
            names[name] = wish
    return names


def write_key(folder: Path, data_set: Path, names: Mapping[str, str]) -> Path:
    """Save, in the study's `folder`, which input each name of a data set stands for."""
    numbers = ("" if number == 1 else f"_{number}" for number in count(1))
    paths = (folder / f"segscope_key_{data_set.name}{number}.csv" for number in numbers)
    path = next(each for each in paths if not each.exists())
    io.write_table(path, pd.DataFrame({"exported_as": names.values(), "input": names.keys()}))
    return path


def _own_name(source: io.Source) -> str:
    return as_text(source.neutral_name if isinstance(source, Series) else source.name)


def _with_subject(source: io.Source) -> str:
    """Its own name, and the label or number of its subject's folder if it has one."""
    name = _own_name(source)
    if isinstance(source, Series):
        return name
    folder = source.path.parent.name
    is_number = folder.isascii() and folder.isdigit() and len(folder) <= _MOST_DIGITS
    subject = subject_above(source.path) or (folder if is_number else "")
    return f"{name}_{subject}" if subject and subject not in name else name
