"""Running steps one after another. Each step gets the image and the current labels.

`step.entry` is the row of the operation in the catalog, and `entry.first` is the name of its first
parameter.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from napari_segscope.catalog import Takes
from napari_segscope.core.declare import add_notes, pass_on_notes
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.kinds import Kind
from napari_segscope.core.notes import noting
from napari_segscope.core.result import Result
from napari_segscope.geometry.grids import join_channels
from napari_segscope.geometry.scan import Scan, as_scan
from napari_segscope.pipeline.names import ResultNames
from napari_segscope.pipeline.step import Step


class RecipeRun:
    """The state of a recipe on one image."""

    def __init__(self, image: Any, channels: Sequence[Any], given: Mapping[str, Any]) -> None:
        self._images = [image, *channels]
        """The image and its further channels, which may still lie on grids of their own."""
        self.given = dict(given)
        """Masks and other arguments. Each goes to every step that has a parameter of that name."""
        self.result: Any = None
        """The last labels or scores."""
        self.named: dict[str, Result] = {}
        """Every result that has a name, including the last labels."""
        self._names = ResultNames()

    @property
    def image(self) -> Any:
        """Return the image with all its channels."""
        if len(self._images) > 1:
            axis = self.given.pop("channel_axis", None)
            self._images = [join_channels([as_scan(each, axis) for each in self._images])]
        return self._images[0]

    def through(self, steps: Sequence[Step]) -> Any:
        """Run the steps, and return the last labels or scores, or else the image."""
        with noting() as notes:
            for step in steps:
                self._run_step(step)
            output = self.image if self.result is None else self.result
        pass_on_notes(output, notes)
        if isinstance(output, Result):
            output.kept = {name: self.named[name] for name in self._names.kept}
            for name, each in output.kept.items():
                add_notes(
                    output, [f"Of the {name}: {text}" for text in each.report.get("notes", ())]
                )
        return output

    def _run_step(self, step: Step) -> None:
        entry = step.entry
        if entry.takes in (Takes.FURTHER_IMAGES, Takes.FURTHER_ARRAYS):
            self._align_channels(step)
            return
        image = self.image
        inputs = {name: value for name, value in self.given.items() if name in entry.parameters}
        input_name = self._names.name_for_input(step)
        if input_name:
            self.named[input_name] = self.result
        result_name = self._names.follow(step)
        inputs |= {parameter: self.named[name] for parameter, name in step.uses.items()}
        if step.labels_as:
            if self.result is None:
                raise SegscopeError(f"No step before {step.method} gives it its {step.labels_as}.")
            inputs[step.labels_as] = self.result
        # If a recipe starts from labels, those are held as its image.
        if entry.takes is not Takes.LABELS or self.result is None:
            output = step.run({entry.first: image} | inputs)
        else:
            image_input = {"image": image} if "image" in entry.parameters else {}
            output = step.run({entry.first: self.result} | image_input | inputs, image)
        if result_name:
            self.named[result_name] = output
        if entry.gives is Kind.IMAGE:
            self._images = [output]
        elif not step.aside:
            self.result = output

    def _align_channels(self, step: Step) -> None:
        """Resample or register the further channels, and any masks, onto the first channel."""
        first, *further = self._images
        if not further and isinstance(first, Scan) and isinstance(first.channel_axis, int):
            first, *further = (first.channels([each]) for each in range(first.n_channels))
        others = {}
        if step.entry.takes is Takes.FURTHER_ARRAYS:
            others = {name: each for name, each in self.given.items() if isinstance(each, Scan)}
        if not further and not others:
            raise SegscopeError(
                f"The step {step.method} brings further channels onto the first, and there are "
                "none; give them, with --channel on the command line."
            )
        self._images = [first, *(step.run({"image": each, "like": first}) for each in further)]
        for name, each in others.items():
            self.given[name] = step.run({"image": replace(each, is_labels=True), "like": first})
