"""The extra results that a recipe keeps beside its labels, and the table of cells.

A recipe that outlines cells may also find nuclei and spots. Each such result has a title, such as
"nuclei", which names its subfolder and its entry in `Record.kept`. That field is unrelated to the
folder `kept/`, which holds replaced files. `name` is always the name of an input.

The table always describes the files as they are now, including any corrections.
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
from napari_segscope.study.batch.record_fields import KeptResult, Record
from napari_segscope.study.batch.records import FOLDER, Records
from napari_segscope.study.batch.rows import Segmented

# The table of cells is measured from the results with these names.
_CELL_RESULTS = {"cells", "nuclei", "spots"}


def write_extra_results(
    records: Records,
    name: str,
    record: Record,
    earlier: Mapping[str, KeptResult],
    made: Segmented,
    recipe: io.Recipe,
    *,
    only_missing: bool = False,
) -> list[str]:
    """Write a run's extra results, and list them in `record`. The labels must be saved first.

    An earlier file that a user may have edited is moved to `kept/`. The function returns a message
    for each such file.

    `earlier` holds the results of the last run. With `only_missing`, their files stay as they are.
    """
    names = recipe.names
    outputs = {
        title: f"{title}/{name}_{title}{made.scan.labels_suffix}" for title in made.result.kept
    }
    written = {each.output: each.written for each in earlier.values()}
    unchanged = {}
    if only_missing:
        for title, each in earlier.items():
            if (records.out / each.output).exists():
                unchanged[title] = each
    messages = []
    for output in dict.fromkeys([*written, *outputs.values()]):
        path = records.out / output
        if path.parent.name in unchanged:
            continue
        if path.exists() and digest_of_files([path]) != written.get(output):
            title = path.parent.name
            copy = label_store.keep(path, records.out, f"{name}_{title}")
            messages.append(f"Its earlier {title} are now {label_store.KEPT}/{copy.name}.")
        if output not in outputs.values():
            label_store.delete(path)
    record.kept = dict(unchanged)
    for title, result in made.result.kept.items():
        if title in unchanged:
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
        _measure_cells(records, name, record, made.image)
    return messages


def lacks_extra_results(records: Records, record: Record, recipe: io.Recipe) -> bool:
    """Return whether an extra result has no file, as in the folder of an earlier release."""
    present = (title for title, each in record.kept.items() if (records.out / each.output).exists())
    return not set(recipe.names.kept).issubset(present)


def read_extra_results(records: Records, name: str, image: io.Scan) -> dict[str, io.Scan]:
    """Return an input's extra results by name. An unreadable result is skipped with a note."""
    record = records.read(name)
    if record is None:
        return {}
    results = {}
    for title, path in _usable_files(records, record).items():
        if title == record.result_name:
            continue
        try:
            results[title] = image.with_labels(labels_on(io.read(path), image))
        except SegscopeError as error:
            note(str(error))
    return results


def extra_result_warnings(records: Records, record: Record) -> list[str]:
    """Return a warning for each result that is missing, or whose source result was edited."""
    if not record.kept:
        return []
    usable = _usable_files(records, record)
    messages = [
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
            messages.append(
                f"Its {title or 'labels'} were made from its {source} before those were corrected."
            )
    return messages


def cells_table(
    records: Records, labelled: Mapping[str, Record], sources: Mapping[str, io.Source]
) -> pd.DataFrame:
    """Return a row for each cell of these inputs. Inputs without named results add no rows."""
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
    """Return whether an input has at least two of cells, nuclei and spots."""
    return len(_CELL_RESULTS & {*record.kept, record.result_name}) > 1


def _usable_files(records: Records, record: Record) -> dict[str, Path]:
    """Return the files of the results that exist and belong to the current image, by name."""
    outputs = {
        title: each.output for title, each in record.kept.items() if each.content == record.content
    }
    outputs[record.result_name] = record.output
    paths = {title: records.out / output for title, output in outputs.items()}
    return {title: path for title, path in paths.items() if path.exists()}


def _cache_path(records: Records, name: str) -> Path:
    return records.out / FOLDER / "cells" / f"{name}.json"


def _table_digest(records: Records, record: Record) -> str:
    """Return a digest of everything that an input's table of cells depends on."""
    files = _usable_files(records, record)
    digests = (label_store.digest_with_classes(path) for path in files.values())
    return digest_of_text(record.content, *files, *digests)


def _cells_of(
    records: Records, name: str, record: Record, source: io.Source | None
) -> pd.DataFrame:
    """Return one input's table of cells, from the cache if the cache is up to date."""
    warnings = extra_result_warnings(records, record)
    text = None
    with suppress(OSError, ValueError, KeyError, TypeError):
        cached = json.loads(_cache_path(records, name).read_bytes())
        if cached["digest"] == _table_digest(records, record):
            text = cached["table"]
    if text is None:
        image = _read_image_if_unchanged(records, record, source)
        if image is None:
            warnings.append("Its image was not at hand, so the intensities are left out.")
        try:
            text = _measure_cells(records, name, record, image)
        except SegscopeError as error:
            return pd.DataFrame({"warnings": [str(error)]})
    table = pd.read_csv(StringIO(text))
    return table.assign(warnings=" ".join(warnings))


def _read_image_if_unchanged(
    records: Records, record: Record, source: io.Source | None
) -> io.Scan | None:
    """Return the image, or None if it is unreadable, has changed or has channels elsewhere."""
    source = source or records.find_source(record)
    if source is None or "channel" in record.given or records.is_for_another_image(record, source):
        return None
    with suppress(SegscopeError), noting():
        return source.read()
    return None


def _measure_cells(records: Records, name: str, record: Record, image: io.Scan | None) -> str:
    """Measure an input's cells, and return CSV text. Only a table with intensities is cached."""
    digest = _table_digest(records, record)
    with noting():
        files = _usable_files(records, record)
        results = {title: io.read(path) for title, path in files.items() if title in _CELL_RESULTS}
        outlines = "cells" if "cells" in (*record.kept, record.result_name) else "nuclei"
        if outlines not in results:
            raise SegscopeError(f"Its {outlines} are missing; run the batch again.")
        reference = image or results[outlines]
        placed = {
            title: reference.with_labels(labels_on(each, reference), Kind.OBJECTS, each.classes)
            for title, each in results.items()
        }
        table = named_cells(placed, image, stack_axis=record.stack_axis)
    text = table.assign(unit=length_unit(reference.spacing, reference.unit)).to_csv(index=False)
    if image is not None:
        with io.atomic_path(_cache_path(records, name)) as draft:
            draft.write_text(json.dumps({"digest": digest, "table": text}), encoding="utf-8")
    return text
