"""A batch's folder as a BIDS derivative: where its labels go, and the files that describe them."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import count
from pathlib import Path, PurePosixPath
from typing import Any

import pandas as pd

from napari_segscope import io
from napari_segscope.core.declare import __version__
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.folders import can_write_in
from napari_segscope.core.kinds import Kind
from napari_segscope.io import bids, formats, label_store
from napari_segscope.io.classes import normalize_classes, read_classes
from napari_segscope.io.digests import digest_of_files
from napari_segscope.io.tables import table_text
from napari_segscope.study.batch.records import Record, Records
from napari_segscope.study.batch.rows import objects_table
from napari_segscope.study.batch.state import InputState
from napari_segscope.study.folder import folder_beside

_PROGRAM = "napari-segscope"
_BIDS_VERSION = "1.10.0"
# These are the entities that BIDS allows in the name of a segmentation, in its order.
_ENTITIES = (
    "sub",
    "ses",
    "task",
    "acq",
    "ce",
    "rec",
    "run",
    "echo",
    "part",
    "chunk",
    "space",
    "res",
)
_IGNORED = ("segscope_*", "*.label", "*.corrections", label_store.KEPT)
_SUFFIX = ".nii.gz"


def method_of(out: Path) -> str:
    """The method whose derivatives a folder holds; empty for any other folder."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        program = json.loads((out / bids.DESCRIPTION).read_bytes())["GeneratedBy"][0]
        return str(program["Description"]) if program["Name"] == _PROGRAM else ""
    return ""


def default_folder(inputs: Path, method: str) -> Path:
    """The usual place for a method's derivatives of a data set, or of a folder of one subject."""
    root = bids.root_of(inputs.absolute() / "scan")
    if not can_write_in(root):
        return folder_beside(root, method)
    return root / "derivatives" / f"segscope-{method}"


def require_own_folder(out: Path, method: str, sources: list[io.Source]) -> None:
    """Refuse a folder that is a data set already, unless it is one of this method's labels."""
    earlier = method_of(out)
    is_foreign = not earlier and (out / bids.DESCRIPTION).exists()
    holds_inputs = any(each.path.parent.resolve().is_relative_to(out) for each in sources)
    if is_foreign or holds_inputs or earlier not in ("", method):
        content = f"the derivatives of {earlier}" if earlier else "another data set"
        raise SegscopeError(
            f"{out.name} holds {content}; choose a folder of its own for these, such as "
            f"derivatives/segscope-{method}."
        )


def outputs_for(source: io.Source, recipe: io.Recipe) -> Iterator[str]:
    """Where in the folder an input's labels may go, best first. It needs to have a subject."""
    name = bids.name_of(source)
    if not name.subject:
        raise SegscopeError(
            "BIDS derivatives need its subject; name it like sub-01_T1w.nii.gz, or write a plain "
            "folder."
        )
    # The labels lie on their scan's grid, which also tells those of a T1 from those of a T2.
    entities = {"space": _as_label(name.suffix)} | dict(name.entities)
    parts = [f"{key}-{entities[key]}" for key in _ENTITIES if entities.get(key)]
    folder = PurePosixPath(*parts[: 2 if name.session else 1], "anat")
    kinds = [step.entry.gives for step in recipe.steps if step.entry.gives]
    suffix = "mask" if kinds[-1:] == [Kind.MASK] else "dseg"
    description = _as_label(recipe.method.removesuffix("_mask"))
    stem = f"{folder}/{'_'.join(parts)}_desc-{description}"
    return (f"{stem}{number if number > 1 else ''}_{suffix}{_SUFFIX}" for number in count(1))


def move_output(records: Records, name: str, record: Record, output: str) -> None:
    """Give an input's labels another place. They stay the same, and so does their verdict."""
    earlier = records.out / record.output
    path = records.out / output
    first_labels = records.first_labels_path(earlier)
    label_store.copy(earlier, path)
    label_store.copy(first_labels, records.first_labels_path(path))
    records.write(name, record.model_copy(update={"output": output}))
    label_store.delete(earlier)
    if first_labels.name != path.name:
        label_store.delete(first_labels)
    if earlier.parent != records.out:
        for extension in (".json", ".tsv"):
            _sidecar(earlier, extension).unlink(missing_ok=True)


def describe_dataset(out: Path, method: str, sources: list[io.Source]) -> None:
    """Make a folder a data set. What a person has added to its description stays."""
    if method_of(out):
        return
    description: dict[str, Any] = {
        "Name": f"Segscope {method}",
        "BIDSVersion": _BIDS_VERSION,
        "DatasetType": "derivative",
        "GeneratedBy": [{"Name": _PROGRAM, "Version": __version__, "Description": method}],
    }
    roots = {bids.root_of(each.path).resolve() for each in sources if not each.is_private}
    # There is no relative path to another drive.
    with suppress(ValueError):
        [root] = roots
        description["DatasetLinks"] = {"raw": Path(os.path.relpath(root, out)).as_posix()}
    _write(out / ".bidsignore", "\n".join(_IGNORED) + "\n")
    _write(out / bids.DESCRIPTION, _json_text(description))


def describe_labels(
    out: Path,
    records: Mapping[str, Record],
    states: Mapping[str, InputState],
    sources: Mapping[str, io.Source],
) -> None:
    """Bring the sidecar and the table of names beside each labels file up to date."""
    description = json.loads((out / bids.DESCRIPTION).read_bytes())
    link = description.get("DatasetLinks", {}).get("raw")
    root = (out / link).resolve() if link else None
    for name, record in records.items():
        path = out / record.output
        if path.parent == out or not path.exists():
            continue
        sidecar = _read_sidecar(path) | _origin(sources.get(name), root)
        sidecar |= _facts(path, record, states[name], method_of(out))
        _write(_sidecar(path, ".json"), _json_text(sidecar))
        if not _is_mask(path):
            # The table tells of classes that cannot be read, by the status "broken".
            with suppress(SegscopeError):
                _write(_sidecar(path, ".tsv"), table_text(_lookup_table(path, record), "\t"))


def _facts(path: Path, record: Record, state: InputState, method: str) -> dict[str, Any]:
    facts: dict[str, Any] = {
        "Description": f"Labels by {method} of {_PROGRAM}, on the grid of their scan.",
        "Manual": record.is_by_hand or record.written != digest_of_files([path]),
        "ReviewStatus": state.status,
    }
    return facts | {"Type": "Brain"} if _is_mask(path) else facts


def _origin(source: io.Source | None, root: Path | None) -> dict[str, Any]:
    """The scan of some labels, if it lies in the data set that the description links to."""
    if source is None or source.is_private or bids.root_of(source.path).resolve() != root:
        return {}
    address = f"bids:raw:{source.path.relative_to(bids.root_of(source.path)).as_posix()}"
    return {"Sources": [address], "SpatialReference": address}


def _read_sidecar(path: Path) -> dict[str, Any]:
    """What it holds so far, such as the source of labels whose scan is not at hand now."""
    with suppress(OSError, ValueError, TypeError):
        return dict(json.loads(_sidecar(path, ".json").read_bytes()))
    return {"SpatialReference": "orig"}


def _lookup_table(path: Path, record: Record) -> pd.DataFrame:
    """BIDS's `index`, `name` and `color` of each class, or the same for numbered objects."""
    if record.objects:
        objects = objects_table(record.objects)
        noun = "lesion" if record.method == "lesions" else "object"
        names = [f"{noun} {label}" for label in objects["label"]]
        table = pd.DataFrame({"index": objects["label"], "name": names})
        return table.join(objects.filter(["location"])).fillna("n/a")
    unnamed = {row["label"]: f"class {row['label']}" for row in record.rows if "label" in row}
    rows = [
        (label, name, "#" + bytes(colour or ()).hex())
        for label, (name, colour) in normalize_classes({**unnamed, **read_classes(path)}).items()
    ]
    return pd.DataFrame(rows, columns=["index", "name", "color"])


def _is_mask(path: Path) -> bool:
    return formats.stem_of(path).endswith("_mask")


def _sidecar(path: Path, extension: str) -> Path:
    return path.with_name(formats.stem_of(path) + extension)


def _as_label(text: str) -> str:
    return re.sub("[^A-Za-z0-9]", "", text)


def _json_text(content: Mapping[str, Any]) -> str:
    return json.dumps(content, indent=2) + "\n"


def _write(path: Path, text: str) -> None:
    """Review writes the tables often, so a file that would stay the same is left alone."""
    content = text.encode()
    if not path.exists() or path.read_bytes() != content:
        with io.atomic_path(path) as draft:
            draft.write_bytes(content)
