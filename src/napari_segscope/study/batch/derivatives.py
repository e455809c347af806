"""A batch's folder as a BIDS derivative: where its labels go, and the files that describe them."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import chain, count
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
from napari_segscope.study.batch.record_fields import Record
from napari_segscope.study.batch.records import Records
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
# These patterns go into `.bidsignore`, so that a validator skips the files that are not BIDS.
_IGNORED = ("segscope_*", "*.label", "*.corrections", label_store.KEPT)
_SUFFIX = ".nii.gz"


def method_of(out: Path) -> str:
    """Return the method whose derivatives a folder holds, or an empty string for other folders."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        program = json.loads((out / bids.DESCRIPTION).read_bytes())["GeneratedBy"][0]
        return str(program["Description"]) if program["Name"] == _PROGRAM else ""
    return ""


def default_folder(inputs: Path, method: str) -> Path:
    """Return the usual folder for a method's derivatives of a data set, or of one subject."""
    # `root_of` takes the path of a file, so it is given a file name inside the folder.
    root = bids.root_of(inputs.absolute() / "scan")
    if not can_write_in(root):
        return folder_beside(root, method)
    return root / "derivatives" / f"segscope-{method}"


def require_own_folder(out: Path, method: str, sources: list[io.Source]) -> None:
    """Refuse a folder that is already a data set, unless it holds this method's derivatives."""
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
    """Return the possible paths of an input's labels, best first. The input needs a subject."""
    name = bids.name_of(source)
    if not name.subject:
        raise SegscopeError(
            "BIDS derivatives need its subject; name it like sub-01_T1w.nii.gz, or write a plain "
            "folder."
        )
    # The labels lie on their scan's grid. Naming that space also keeps the labels of a T1 apart
    # from the labels of a T2.
    entities = {"space": _bids_label(name.suffix)} | dict(name.entities)
    parts = [f"{key}-{entities[key]}" for key in _ENTITIES if entities.get(key)]
    # The subject and the session, if there is one, each have a folder.
    n_folders = 2 if name.session else 1
    folder = PurePosixPath(*parts[:n_folders], "anat")
    kinds = [step.entry.gives for step in recipe.steps if step.entry.gives]
    suffix = "mask" if kinds[-1:] == [Kind.MASK] else "dseg"
    description = _bids_label(recipe.method.removesuffix("_mask"))
    stem = f"{folder}/{'_'.join(parts)}_desc-{description}"
    numbers = chain([""], map(str, count(2)))
    return (f"{stem}{number}_{suffix}{_SUFFIX}" for number in numbers)


def move_output(records: Records, name: str, record: Record, output: str) -> None:
    """Move an input's labels to another path. The labels and their verdict do not change."""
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
            _sidecar_path(earlier, extension).unlink(missing_ok=True)


def describe_dataset(out: Path, method: str, sources: list[io.Source]) -> None:
    """Write the files that make a folder a BIDS data set, unless it has them already."""
    if method_of(out):
        return
    description: dict[str, Any] = {
        "Name": f"Segscope {method}",
        "BIDSVersion": _BIDS_VERSION,
        "DatasetType": "derivative",
        "GeneratedBy": [{"Name": _PROGRAM, "Version": __version__, "Description": method}],
    }
    roots = {bids.root_of(each.path).resolve() for each in sources if not each.is_private}
    # The link is left out if the inputs come from several data sets, or from another drive.
    with suppress(ValueError):
        [root] = roots
        description["DatasetLinks"] = {"raw": Path(os.path.relpath(root, out)).as_posix()}
    _write_if_changed(out / ".bidsignore", "\n".join(_IGNORED) + "\n")
    _write_if_changed(out / bids.DESCRIPTION, _json_text(description))


def describe_labels(
    out: Path,
    records: Mapping[str, Record],
    states: Mapping[str, InputState],
    sources: Mapping[str, io.Source],
) -> None:
    """Update the JSON sidecar and the lookup table beside each labels file."""
    description = json.loads((out / bids.DESCRIPTION).read_bytes())
    link = description.get("DatasetLinks", {}).get("raw")
    root = (out / link).resolve() if link else None
    for name, record in records.items():
        path = out / record.output
        if path.parent == out or not path.exists():
            continue
        sidecar = _read_sidecar(path) | _source_fields(sources.get(name), root)
        sidecar |= _review_fields(path, record, states[name], method_of(out))
        _write_if_changed(_sidecar_path(path, ".json"), _json_text(sidecar))
        if not _is_mask(path):
            # Classes that cannot be read are reported in the study's table, by the status "broken".
            with suppress(SegscopeError):
                _write_if_changed(
                    _sidecar_path(path, ".tsv"), table_text(_lookup_table(path, record), "\t")
                )


def _review_fields(path: Path, record: Record, state: InputState, method: str) -> dict[str, Any]:
    fields: dict[str, Any] = {
        "Description": f"Labels by {method} of {_PROGRAM}, on the grid of their scan.",
        "Manual": record.is_by_hand or record.written != digest_of_files([path]),
        "ReviewStatus": state.status,
    }
    if _is_mask(path):
        fields["Type"] = "Brain"
    return fields


def _source_fields(source: io.Source | None, root: Path | None) -> dict[str, Any]:
    """Return the sidecar fields that name the source scan, if it is in the linked data set."""
    if source is None or source.is_private or bids.root_of(source.path).resolve() != root:
        return {}
    address = f"bids:raw:{source.path.relative_to(bids.root_of(source.path)).as_posix()}"
    return {"Sources": [address], "SpatialReference": address}


def _read_sidecar(path: Path) -> dict[str, Any]:
    """Return the existing sidecar, which may name a source scan that is no longer available."""
    with suppress(OSError, ValueError, TypeError):
        return dict(json.loads(_sidecar_path(path, ".json").read_bytes()))
    return {"SpatialReference": "orig"}


def _lookup_table(path: Path, record: Record) -> pd.DataFrame:
    """Return the BIDS lookup table of a labels file, with a row for each class or object."""
    if record.objects:
        objects = objects_table(record.objects)
        noun = "lesion" if record.method == "lesions" else "object"
        names = [f"{noun} {label}" for label in objects["label"]]
        table = pd.DataFrame({"index": objects["label"], "name": names})
        return table.join(objects.filter(["location"])).fillna("n/a")
    unnamed = {row["label"]: f"class {row['label']}" for row in record.rows if "label" in row}
    classes = normalize_classes({**unnamed, **read_classes(path)})
    rows = []
    for label, (name, colour) in classes.items():
        rows.append((label, name, "#" + bytes(colour or ()).hex()))
    return pd.DataFrame(rows, columns=["index", "name", "color"])


def _is_mask(path: Path) -> bool:
    return formats.stem_of(path).endswith("_mask")


def _sidecar_path(path: Path, extension: str) -> Path:
    return path.with_name(formats.stem_of(path) + extension)


def _bids_label(text: str) -> str:
    """Return the text without the characters that BIDS forbids in a label."""
    return re.sub("[^A-Za-z0-9]", "", text)


def _json_text(content: Mapping[str, Any]) -> str:
    return json.dumps(content, indent=2) + "\n"


def _write_if_changed(path: Path, text: str) -> None:
    """Write a file only if its content changes, because Review updates these files often."""
    content = text.encode()
    if not path.exists() or path.read_bytes() != content:
        with io.atomic_path(path) as draft:
            draft.write_bytes(content)
