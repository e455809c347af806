"""One operation with its settings, and running it on its inputs.

An entry is the row of an operation in the catalog. Its `first` is the name of its first parameter,
and `takes` and `gives` are the kinds of its input and output.
"""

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
        The operation's settings. A setting that is left out takes its default.
    non_zero_mask
        Use the image's non-zero pixels where no mask is given.
    channel
        The channel or channels that the step sees, by name or by number from 0. By default all.
    labels_as
        A parameter, such as "mask", that gets the current labels.
    name
        The name under which the step's labels are kept, beside the recipe's last ones.
    uses
        For each parameter, such as "mask" or "labels", the name of the earlier result that it gets.
    aside
        Only keep the step's labels under their name, and leave the current labels as they are.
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
        label_parameters = {
            name: parameter
            for name, parameter in self.entry.parameters.items()
            if parameter.pixels and parameter.pixels.layer == "labels"
        }
        wanted = list(self.uses)
        if self.labels_as is not None:
            wanted.append(self.labels_as)
        for name in wanted:
            catalog.lookup(label_parameters, str(name), f"an input of {self.method} for labels")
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
        names = list(self.uses.values())
        if self.name is not None:
            names.append(self.name)
        for name in names:
            is_well_formed = isinstance(name, str) and _RESULT_NAME.fullmatch(name)
            if not is_well_formed or name in _RESERVED_NAMES:
                raise SegscopeError(
                    f"{name!r} cannot be the name of a result; use a short word in small letters, "
                    f"other than {' or '.join(_RESERVED_NAMES)}."
                )
        if (self.name or self.aside) and not self.entry.gives_labels:
            raise SegscopeError(f"{self.method} gives no labels, so it has no result to keep.")

    def python(self) -> str:
        """Return Python code that builds this step. Settings at their defaults are left out."""
        declared = self.entry.parameters
        settings = {
            name: str(value.path) if declared[name].stored else value
            for name, value in self.parameters.items()
            if value != declared[name].default
        }
        arguments = [repr(self.method)]
        if settings:
            arguments.append(repr(settings))
        for name in ("non_zero_mask", "channel", "labels_as", "name", "uses", "aside"):
            value = getattr(self, name)
            if value is not None and value is not False and value != {}:
                arguments.append(f"{name}={value!r}")
        return f"io.Step({', '.join(arguments)})"

    @property
    def entry(self) -> catalog.Operation:
        """Return the operation's catalog row."""
        return catalog.operation(self.method)

    @property
    def channels(self) -> tuple[int | str, ...]:
        """Return the channels that the step names, as a tuple."""
        if self.channel is None:
            return ()
        return self.channel if isinstance(self.channel, tuple) else (self.channel,)

    @property
    def settings(self) -> dict[str, Any]:
        """Return the given settings and the defaults of the rest.

        A model is listed only if given.
        """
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
        """Return the function's arguments: the inputs, by parameter, and the settings.

        An input is an array, a `Scan` or a result. The image may be a list of scans, its channels.
        """
        entry = self.entry
        given = {**self.parameters, **inputs}
        self.require_settings(inputs)
        image = given.get("image")
        if isinstance(image, list) and image and isinstance(image[0], Scan):
            image = join_channels(image)
            given["image"] = image
        if image is not None and self.channels:
            chosen = as_scan(image, given.pop("channel_axis", "auto")).channels(self.channels)
            given["image"] = chosen if isinstance(image, Scan) else chosen.data
            if "channel_axis" in entry.parameters:
                given["channel_axis"] = chosen.channel_axis
        source = given.get("image", given.get(entry.first))
        axis = given.get("channel_axis", "auto" if "image" in given else None)
        # A model knows the channel that it was trained on.
        if entry.takes is Takes.BRIGHTNESS and given.get("model") is None:
            _note_unseen_channels(entry, as_scan(source, axis))
        if self.non_zero_mask and "mask" in entry.parameters and given.get("mask") is None:
            given["mask"] = as_scan(source, axis).non_zero
        return given

    def run(self, inputs: Mapping[str, Any], image: Any = None) -> Any:
        """Run the operation on `inputs`, which are as for `arguments`.

        Labels are returned as a `Result`, and an image as the type that it was given in. New labels
        are measured on `image`, unless they are made from a result that has its own image.
        """
        entry = self.entry
        with noting() as notes:
            arguments = self.arguments(inputs)
            output = entry.function(**arguments)
            first_input = arguments[entry.first]
        if isinstance(output, np.ndarray) and entry.gives is Kind.IMAGE:
            if isinstance(first_input, Scan):
                output = first_input.with_data(output, first_input.channel_axis)
        elif isinstance(output, np.ndarray):
            first_input = one_channel(first_input) if isinstance(first_input, Scan) else first_input
            report = {"method": entry.name, "version": __version__, "parameters": self.settings}
            output = RefinedLabels(
                output,
                first_input,
                entry.gives or kind_of(as_scan(first_input, None)),
                report,
                image,
            )
        pass_on_notes(output, notes)
        return output


def _note_unseen_channels(entry: catalog.Operation, image: Scan) -> None:
    if isinstance(image.channel_axis, int) and image.n_channels > 1:
        note(
            f"{entry.title} sees one channel, and took channel 0 of {image.n_channels}; "
            "name the channel to use another."
        )
