"""Converts the `Scan` arguments of an operation to arrays on one common grid."""

from collections.abc import Mapping, Sequence
from typing import Any

from napari_segscope.core.declare import Bound, unpack
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.label_ids import rounded_if_ids
from napari_segscope.core.parameters import Array
from napari_segscope.core.signature import Parameter
from napari_segscope.geometry.crops import common_grid
from napari_segscope.geometry.grids import align, join_channels
from napari_segscope.geometry.scan import Scan, as_scan


@unpack.register
def _unpack(lead: Scan, parameters: Mapping[str, Parameter], given: dict[str, Any]) -> Bound:
    """Put every scan on the grid of `lead`, which is the operation's first scan.

    Layout arguments that the caller left out, such as `spacing`, are filled in from `lead`.
    """
    if lead.needs_image:
        placed = lead.drawn_on(common_grid([lead, *_scans_among(given)]))
        given = {name: placed if value is lead else value for name, value in given.items()}
        lead = placed
    bound = dict(given)
    layout = lead.layout
    for name, value in given.items():
        pixels = parameters[name].pixels if name in parameters else None
        items = _as_sequence(value)
        has_scan = any(isinstance(each, Scan) for each in items)
        # A parameter that is declared as `placed` takes the `Scan` itself, with its geometry.
        if not pixels or pixels.placed or not has_scan:
            continue
        if pixels.layer == "image":
            image = join_channels([as_scan(each, None) for each in items])
            if items[0] is not lead:
                image = align(image, lead, is_labels=False)
            bound[name] = image.data
            layout["channel_axis"] = image.channel_axis
            layout["channel_names"] = image.channel_names or None
            layout["levels"] = image.levels or None
        else:
            arrays = [labels_on(each, lead) if isinstance(each, Scan) else each for each in items]
            bound[name] = arrays if items is value else arrays[0]
    for name in layout.keys() & parameters.keys():
        if name not in given or (given[name] is None and name != "channel_axis"):
            bound[name] = layout[name]
    return Bound(bound, lead)


def _scans_among(given: Mapping[str, Any]) -> list[Scan]:
    scans = []
    for value in given.values():
        scans += [each for each in _as_sequence(value) if isinstance(each, Scan)]
    return scans


def _as_sequence(value: Any) -> Sequence[Any]:
    return value if isinstance(value, list | tuple) else [value]


def labels_on(scan: Scan, like: Scan) -> Array:
    """Return a mask or other labels as an array on the grid of `like`."""
    return rounded_if_ids(align(one_channel(scan), like, is_labels=True).data)


def one_channel(scan: Scan) -> Scan:
    """Return labels without a channel axis, or raise if they have real colours or channels.

    Paint programs often save a black and white mask as RGB, with three equal channels.
    """
    if scan.channel_axis is None:
        return scan
    if scan.channel_axis == "auto" and (scan.data[..., :3] == scan.data[..., :1]).all():
        return scan.channels([0])
    raise SegscopeError(f"{scan.name} has several colours or channels; save it with one.")
