"""What an autosave keeps of a layer, and the layer that comes back from it."""

from typing import Any

import numpy as np
import pandas as pd
from napari.layers import Labels
from napari.utils.colormaps import CyclicLabelColormap, DirectLabelColormap

from napari_segscope.annotation.corrections import Corrections
from napari_segscope.core.kinds import label_kind
from napari_segscope.geometry.view import ScanView
from napari_segscope.io.autosave import Copy
from napari_segscope.widgets.adapters.class_style import classes_of
from napari_segscope.widgets.adapters.layers import placement
from napari_segscope.widgets.adapters.record import Edits, LayerRecord, record_of


def copy_of(layer: Labels) -> Copy:
    """What is kept of a layer. Of its metadata, which may hold a header, only our record is."""
    record, arrays = record_of(layer), {"labels": layer.data}
    if record.edits.corrections:
        arrays |= record.edits.corrections.arrays()
    if record.original is not None:
        arrays["original"] = record.original
    colormap = layer.colormap
    if isinstance(colormap, DirectLabelColormap):
        pairs = colormap.color_dict.items()
        colours = {"direct": [(k if k is None else int(k), c.tolist()) for k, c in pairs]}
    else:
        colours = {"cycle": colormap.colors.tolist()}
    place = placement(layer) | {"units": [str(unit) for unit in layer.units]}
    description = {
        "name": layer.name,
        "placement": {key: np.asarray(value).tolist() for key, value in place.items()},
        "record": _plain(record),
        "names": [(label, each.name) for label, each in classes_of(layer).items()],
        "colours": colours,
        "opacity": float(layer.opacity),
    }
    return Copy(arrays, description)


def layer_of(copy: Copy) -> Labels:
    """The reverse of `copy_of`."""
    kept, colours = copy.description, copy.description["colours"]
    return Labels(
        copy.arrays["labels"],
        features=pd.DataFrame(kept["names"], columns=["index", "name"]) if kept["names"] else None,
        colormap=DirectLabelColormap(color_dict=dict(colours["direct"]))
        if "direct" in colours
        else CyclicLabelColormap(colors=colours["cycle"]),
        name=kept["name"],
        opacity=kept["opacity"],
        metadata=_record(copy).metadata(),
        **kept["placement"],
    )


def _plain(record: LayerRecord) -> dict[str, Any]:
    edits = vars(record.edits)
    return {
        "kind": record.kind,
        "image_mark": record.image_mark,
        "view": record.view and record.view.plain(),
        "edits": {key: edits[key] for key in ("pair", "up_to", "is_scribbles", "background")},
    }


def _record(copy: Copy) -> LayerRecord:
    plain, arrays = copy.description["record"], copy.arrays
    corrections = Corrections.from_arrays(arrays) if "automatic" in arrays else None
    return LayerRecord(
        kind=label_kind(plain["kind"]),
        image_mark=plain["image_mark"],
        view=plain["view"] and ScanView.from_plain(plain["view"]),
        original=arrays.get("original"),
        edits=Edits(corrections=corrections, **plain["edits"]),
    )
