"""One operation with its settings, and running it on its inputs."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from napari_segscope import catalog
from napari_segscope.catalog import Takes
from napari_segscope.core.declare import __version__, pass_on_notes
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.kinds import Kind
from napari_segscope.core.notes import note, noting
from napari_segscope.geometry.binding import one_channel
from napari_segscope.geometry.grids import join_channels
from napari_segscope.geometry.scan import Scan, as_scan, kind_of
from napari_segscope.pipeline.refined import RefinedLabels

Channel = int | str | tuple[int | str, ...] | None
"""A channel's number from 0 or its name, or several; None for all."""

# A result's name becomes that of a folder, on any file system.
_RESULT_NAME = re.compile(r"[a-z][a-z0-9_]{0,39}")
# A batch's folder has these names for its own files.
_RESERVED_NAMES = ("labels", "kept")


@dataclass(frozen=True)
class Step:
    """An operation of the catalog with its settings, which are checked when it is made.

    Parameters
    ----------
    method
        The operation's name.
    parameters
        Its settings. One left out takes its default.
    non_zero_mask
        Use the image's non-zero pixels where no mask is given.
    channel
        The channel that it sees, by its name or its number from 0, or several. By default all.
    labels_as
        A parameter, such as "mask", that gets the labels so far.
    name
        The name under which its labels are kept, beside the recipe's last ones.
    uses
        For each parameter, such as "mask" or "labels", the name of the earlier result that it gets.
    aside
        Only keep its labels under their name, and leave the labels so far as they are.
    """

    method: str
    parameters: Mapping[str, Any] = field(default_factory=dict)
    non_zero_mask: bool = False
    channel: Channel = None
    labels_as: str | None = None
    name: str | None = None
    uses: Mapping[str, str] = field(default_factory=dict)
    aside: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "parameters", self.entry.check_settings(self.parameters))
        self._check_names()
        arrays = {
            n: p
            for n, p in self.entry.parameters.items()
            if p.pixels and p.pixels.layer == "labels"
        }
        for parameter in [*self.uses, *([] if self.labels_as is None else [self.labels_as])]:
            catalog.lookup(arrays, str(parameter), f"an input of {self.method} for labels")
        if isinstance(self.channel, list):
            object.__setattr__(self, "channel", tuple(self.channel))
        if not all(type(each) in (int, str) for each in self.channels):
            raise SegscopeError(
                f"channel should be a name or a number from 0, not {self.channel!r}."
            )

    def _check_names(self) -> None:
        if not isinstance(self.uses, Mapping):
            raise SegscopeError('uses should be a table, such as { mask = "nuclei" }.')
        if not isinstance(self.aside, bool):
            raise SegscopeError(f"aside should be true or false, not {self.aside!r}.")
        for name in [*self.uses.values(), *([] if self.name is None else [self.name])]:
            if (
                not (isinstance(name, str) and _RESULT_NAME.fullmatch(name))
                or name in _RESERVED_NAMES
            ):
                raise SegscopeError(
                    f"{name!r} cannot be the name of a result; use a short word in small letters, "
                    f"other than {' or '.join(_RESERVED_NAMES)}."
                )
        if (self.name or self.aside) and not self.entry.gives_labels:
            raise SegscopeError(f"{self.method} gives no labels, so it has no result to keep.")

    def python(self) -> str:
        """An expression for it, with the package `io`. Settings at their defaults are left out."""
        declared = self.entry.parameters
        settings = {
            name: str(value.path) if declared[name].stored else value
            for name, value in self.parameters.items()
            if value != declared[name].default
        }
        arguments = [repr(self.method), *([repr(settings)] if settings else [])]
        for name in ("non_zero_mask", "channel", "labels_as", "name", "uses", "aside"):
            value = getattr(self, name)
            if value is not None and value is not False and value != {}:
                arguments.append(f"{name}={value!r}")
        return f"io.Step({', '.join(arguments)})"

    @property
    def entry(self) -> catalog.Operation:
        """The operation's catalog row."""
        return catalog.operation(self.method)

    @property
    def channels(self) -> tuple[int | str, ...]:
        """The channels that it names."""
        if self.channel is None:
            return ()
        return self.channel if isinstance(self.channel, tuple) else (self.channel,)

    @property
    def settings(self) -> dict[str, Any]:
        """Every setting: those given, and the defaults of the rest. A model only if given."""
        declared = self.entry.parameters.values()
        defaults = {p.name: p.default for p in declared if p.is_setting and not p.required}
        settings = defaults | dict(self.parameters)
        absent = {p.name for p in declared if p.stored and settings.get(p.name) is None}
        return {name: value for name, value in settings.items() if name not in absent}

    def require_settings(self, given: Collection[str] = ()) -> None:
        """Refuse a step that lacks a setting for which there is no default."""
        for name, each in self.entry.parameters.items():
            if each.is_setting and each.required and name not in (*self.settings, *given):
                raise SegscopeError(f"{self.method} needs the setting {name}. {each.description}")

    def arguments(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """The function's arguments: the inputs by parameter, and the settings that they leave open.

        An input is an array, a `Scan` or a result. The image may be a list of scans, its channels.
        """
        entry = self.entry
        given = {**self.parameters, **inputs}
        self.require_settings(inputs)
        image = given.get("image")
        if isinstance(image, list) and image and isinstance(image[0], Scan):
            image = given["image"] = join_channels(image)
        if image is not None and self.channels:
            chosen = as_scan(image, given.pop("channel_axis", "auto")).channels(self.channels)
            given["image"] = chosen if isinstance(image, Scan) else chosen.data
            given |= (
                {"channel_axis": chosen.channel_axis} if "channel_axis" in entry.parameters else {}
            )
        source = given.get("image", given.get(entry.first))
        axis = given.get("channel_axis", "auto" if "image" in given else None)
        # A model knows the channel that it was trained on.
        if entry.takes is Takes.BRIGHTNESS and given.get("model") is None:
            _note_unseen_channels(entry, as_scan(source, axis))
        if self.non_zero_mask and "mask" in entry.parameters and given.get("mask") is None:
            given["mask"] = as_scan(source, axis).non_zero
        return given

    def run(self, inputs: Mapping[str, Any], image: Any = None) -> Any:
        """Run on the inputs of `arguments`. Labels come as a `Result`, and an image as it went in.

        New labels are measured on `image`, unless they are made from a result that has its own.
        """
        entry = self.entry
        with noting() as notes:
            arguments = self.arguments(inputs)
            made = entry.function(**arguments)
            taken = arguments[entry.first]
        if isinstance(made, np.ndarray) and entry.gives is Kind.IMAGE:
            made = taken.with_data(made, taken.channel_axis) if isinstance(taken, Scan) else made
        elif isinstance(made, np.ndarray):
            taken = one_channel(taken) if isinstance(taken, Scan) else taken
            report = {"method": entry.name, "version": __version__, "parameters": self.settings}
            made = RefinedLabels(
                made, taken, entry.gives or kind_of(as_scan(taken, None)), report, image
            )
        pass_on_notes(made, notes)
        return made


def _note_unseen_channels(entry: catalog.Operation, image: Scan) -> None:
    if isinstance(image.channel_axis, int) and image.n_channels > 1:
        note(
            f"{entry.title} sees one channel, and took channel 0 of {image.n_channels}; "
            "name the channel to use another."
        )
