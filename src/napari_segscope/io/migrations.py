"""Converts what earlier releases stored to the current formats, as it is loaded.

Each function takes and gives plain data. No other module knows of an earlier format, and no file
is rewritten for the sake of its format alone.
"""

import tomllib
from pathlib import Path
from typing import Any

import numpy as np
import tomli_w

from napari_segscope.geometry.scan import Scan
from napari_segscope.geometry.view import ScanView
from napari_segscope.io.digests import digest_of_files

Plain = dict[str, Any]

FIRST_RELEASE = "0.1.0"

# Up to release 0.2.0, a NIfTI file with this intent name held a picture as (slice, row, column).
# That is the order of a `Scan`, so it is read without being transposed.
ROWS_FIRST_NIFTI_PICTURE = b"segscope picture"

# For each method, these are the settings that it has gained since recipes of format 1, at the
# values that such a recipe implies.
_IMPLIED_BY_RECIPE_1: dict[str, Plain] = {"tissue": {"atlas": False}}


def recipe_step(content: Plain) -> Plain:
    """Convert a recipe of format 1, which is one method, to a step of format 2."""
    implied = _IMPLIED_BY_RECIPE_1.get(str(content.get("method")), {})
    parameters = content.get("parameters", {})
    if not isinstance(parameters, dict):
        return content
    return content | {"parameters": implied | parameters}


def recipe_spellings(text: str) -> list[str]:
    """Return a recipe's text, followed by any older text whose digest a batch record may hold."""
    step, *further_steps = tomllib.loads(text)["steps"]
    implied = _IMPLIED_BY_RECIPE_1.get(step["method"], {})
    parameters = step["parameters"]
    if further_steps or not implied.items() <= parameters.items():
        return [text]
    stated = {name: value for name, value in parameters.items() if name not in implied}
    return [text, tomli_w.dumps({"format": 1} | step | {"parameters": stated})]


def autosave(description: Plain) -> Plain:
    """Convert an autosave of format 1, which kept raw layer metadata, to format 2."""
    if description["version"] != 1:
        return description
    metadata = description.pop("metadata")
    marks = {key.removeprefix("segscope_"): value for key, value in metadata.items()}
    view = marks.get("geometry")
    if view:
        # Format 1 showed every scan without rotation, as the first scan of a viewer is shown now.
        scan = Scan.placed(np.broadcast_to(0, view["shape"]), view["affine"], len(view["shape"]))
        view["to_patient"] = ScanView.of(scan).to_patient.tolist()
    edits = {key: marks.get(key) for key in ("pair", "up_to", "background")}
    edits["is_scribbles"] = "background" in marks
    record = {"kind": None, "image_mark": marks.get("made_for"), "view": view, "edits": edits}
    return description | {"version": 2, "record": record}


def batch_record(record: Plain, folder: Path) -> Plain:
    """Convert a record of format 1, from the batch in `folder`, to format 2.

    The first release gave no version, had its class names only in its rows, and measured only what
    it wrote. Its input is known only as a part of the job's digest, so `content` stays empty.
    """
    # The NIfTI reader imports this module, and should not wait for the code that saves labels.
    from napari_segscope.io.label_store import digest_with_classes

    if record.get("format", 1) != 1:
        return record
    record = {"version": FIRST_RELEASE} | record | {"format": 2}
    if record.get("named") is None:
        named_rows = (row for row in record.get("rows", ()) if isinstance(row.get("name"), str))
        record["named"] = {row["label"]: row["name"] for row in named_rows}
    output = folder / record["output"]
    if not record.get("measured") and record.get("written") == digest_of_files([output]):
        record["measured"] = digest_with_classes(output)
    return record


def verdict(stored: Plain, image: str) -> Plain:
    """Convert a verdict of format 1 to format 2, assuming that it was given on `image`.

    A verdict is a reviewer's decision on one result.
    """
    if stored.get("format", 1) != 1:
        return stored
    return stored | {"format": 2, "image": image, "stamp": "", "class_names": None, "reviewer": ""}
