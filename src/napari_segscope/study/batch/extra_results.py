"""The results that a recipe keeps beside its labels, and the table with a row a cell.

The table is always that of the files as they are now, whoever has corrected them.
"""

import json
from collections.abc import Mapping
from contextlib import suppress
from io import StringIO
from pathlib import Path

import pandas as pd

from napari_segscope import io
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.kinds import Kind
from napari_segscope.core.notes import note, noting
from napari_segscope.geometry.binding import labels_on
from napari_segscope.io import label_store
from napari_segscope.io.digests import digest_of_files, digest_of_text
from napari_segscope.measure.cells import named_cells
from napari_segscope.metrics.wording import length_unit
from napari_segscope.study.batch.records import FOLDER, KeptResult, Record, Records
from napari_segscope.study.batch.rows import Segmented

_ROLES = {"cells", "nuclei", "spots"}


def write_kept(
    records: Records,
    name: str,
    record: Record,
    earlier: Mapping[str, KeptResult],
    made: Segmented,
    recipe: io.Recipe,
    *,
    only_missing: bool = False,
) -> list[str]:
    """Write a run's other results, and note them in `record`, whose labels are written already.

    Returns a sentence for each file that a person may have edited, and that was set aside.
    """
    names = recipe.names
    outputs = {
        title: f"{title}/{name}_{title}{made.scan.labels_suffix}" for title in made.result.kept
    }
    written = {each.output: each.written for each in earlier.values()}
    staying = {
        title: each
        for title, each in earlier.items()
        if only_missing and (records.out / each.output).exists()
    }
    said = []
    for output in dict.fromkeys([*written, *outputs.values()]):
        path = records.out / output
        if path.parent.name in staying:
            continue
        if path.exists() and digest_of_files([path]) != written.get(output):
            title = path.parent.name
            copy = label_store.keep(path, records.out, f"{name}_{title}")
            said.append(f"Its earlier {title} are now {label_store.KEPT}/{copy.name}.")
        if output not in outputs.values():
            label_store.delete(path)
    record.kept = dict(staying)
    for title, result in made.result.kept.items():
        if title in staying:
            continue
        path = records.out / outputs[title]
        label_store.save(
            path, made.scan.with_labels(result.labels, result.kind, result.named_classes)
        )
        record.kept[title] = KeptResult(
            output=outputs[title],
            written=digest_of_files([path]),
            content=record.content,
            made_from=sorted(names.sources[title]),
        )
    record.result_name = names.current
    record.made_from = sorted(names.sources[names.current])
    record.stack_axis = recipe.main.parameters.get("stack_axis")
    if _has_cells(record):
        _measure(records, name, record, made.image)
    return said


def lacks_kept(records: Records, record: Record, recipe: io.Recipe) -> bool:
    """Whether a result that the recipe keeps has no file, as in a folder of an earlier release."""
    present = (title for title, each in record.kept.items() if (records.out / each.output).exists())
    return not set(recipe.names.kept).issubset(present)


def read_extra_results(records: Records, name: str, image: io.Scan) -> dict[str, io.Scan]:
    """An input's other results on its image, by name. One that cannot be read gets a note."""
    record = records.read(name)
    files = _usable(records, record) if record else {}
    results = {}
    for title, path in files.items():
        if record is not None and title != record.result_name:
            try:
                results[title] = image.with_labels(labels_on(io.read(path), image))
            except SegscopeError as error:
                note(str(error))
    return results


def kept_warnings(records: Records, record: Record) -> list[str]:
    """A sentence for each result that has gone, or was made from what has changed since."""
    if not record.kept:
        return []
    usable = _usable(records, record)
    said = [
        f"Its {title} are missing or of an earlier image; run the batch again."
        for title in record.kept
        if title not in usable
    ]
    written = {title: each.written for title, each in record.kept.items()}
    written[record.result_name] = record.written
    made_from = {title: each.made_from for title, each in record.kept.items()}
    made_from[record.result_name] = record.made_from
    edited = {title for title, path in usable.items() if digest_of_files([path]) != written[title]}
    for title in usable:
        for source in edited.intersection(made_from[title]):
            said.append(
                f"Its {title or 'labels'} were made from its {source} before those were corrected."
            )
    return said


def cells_table(
    records: Records, labelled: Mapping[str, Record], sources: Mapping[str, io.Source]
) -> pd.DataFrame:
    """A row for each cell of these inputs. It is empty if none has named results."""
    tables = {}
    for name, record in labelled.items():
        if _has_cells(record):
            table = _cells_of(records, name, record, sources.get(name))
            if len(table):
                tables[name] = table
    if not tables:
        return pd.DataFrame(columns=["input", "label"])
    table = pd.concat(tables, names=["input"]).reset_index("input").reset_index(drop=True)
    counts = ("label", "frame", "spots", "nucleus_spots", "nuclei")
    table = table.astype({column: "Int64" for column in counts if column in table})
    return table[sorted(table, key=lambda column: column in ("unit", "warnings"))]


def _has_cells(record: Record) -> bool:
    return len(_ROLES & {*record.kept, record.result_name}) > 1


def _usable(records: Records, record: Record) -> dict[str, Path]:
    """The files of an input's results that exist and lie on its present image, by name."""
    outputs = {
        title: each.output for title, each in record.kept.items() if each.content == record.content
    }
    outputs[record.result_name] = record.output
    paths = {title: records.out / output for title, output in outputs.items()}
    return {title: path for title, path in paths.items() if path.exists()}


def _cache_path(records: Records, name: str) -> Path:
    return records.out / FOLDER / "cells" / f"{name}.json"


def _digest(records: Records, record: Record) -> str:
    """Of all that an input's table depends on."""
    files = _usable(records, record)
    digests = (label_store.digest_with_classes(path) for path in files.values())
    return digest_of_text(record.content, *files, *digests)


def _cells_of(
    records: Records, name: str, record: Record, source: io.Source | None
) -> pd.DataFrame:
    warnings = kept_warnings(records, record)
    text = None
    with suppress(OSError, ValueError, KeyError, TypeError):
        cached = json.loads(_cache_path(records, name).read_bytes())
        text = cached["table"] if cached["digest"] == _digest(records, record) else None
    if text is None:
        image = _image_of(records, record, source)
        if image is None:
            warnings.append("Its image was not at hand, so the intensities are left out.")
        try:
            text = _measure(records, name, record, image)
        except SegscopeError as error:
            return pd.DataFrame({"warnings": [str(error)]})
    table = pd.read_csv(StringIO(text))
    return table.assign(warnings=" ".join(warnings))


def _image_of(records: Records, record: Record, source: io.Source | None) -> io.Scan | None:
    """The image with all its channels, unless it has changed or some were given apart."""
    source = source or records.find_source(record)
    if source is None or "channel" in record.given or records.is_for_another_image(record, source):
        return None
    with suppress(SegscopeError), noting():
        return source.read()
    return None


def _measure(records: Records, name: str, record: Record, image: io.Scan | None) -> str:
    """An input's table as CSV, from its files. It is cached if it is complete."""
    digest = _digest(records, record)
    with noting():
        files = _usable(records, record)
        results = {title: io.read(path) for title, path in files.items() if title in _ROLES}
        outlines = "cells" if "cells" in (*record.kept, record.result_name) else "nuclei"
        if outlines not in results:
            raise SegscopeError(f"Its {outlines} are missing; run the batch again.")
        like = image or results[outlines]
        placed = {
            title: like.with_labels(labels_on(each, like), Kind.OBJECTS, each.classes)
            for title, each in results.items()
        }
        table = named_cells(placed, image, stack_axis=record.stack_axis)
    text = table.assign(unit=length_unit(like.spacing, like.unit)).to_csv(index=False)
    if image is not None:
        with io.atomic_path(_cache_path(records, name)) as draft:
            draft.write_text(json.dumps({"digest": digest, "table": text}), encoding="utf-8")
    return text
