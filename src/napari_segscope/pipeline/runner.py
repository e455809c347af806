"""Running steps one after another. Each gets the image and the labels so far."""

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
        """Masks and other arguments, for each step that has a parameter of their name."""
        self.result: Any = None
        """The last labels or scores."""
        self.named: dict[str, Result] = {}
        """Each result that has a name, the last labels among them."""
        self._names = ResultNames()

    @property
    def image(self) -> Any:
        """The image with all its channels."""
        if len(self._images) > 1:
            axis = self.given.pop("channel_axis", None)
            self._images = [join_channels([as_scan(each, axis) for each in self._images])]
        return self._images[0]

    def through(self, steps: Sequence[Step]) -> Any:
        """Take the steps, and return the last labels or scores, or else the image."""
        with noting() as notes:
            for step in steps:
                self._take(step)
            made = self.image if self.result is None else self.result
        pass_on_notes(made, notes)
        if isinstance(made, Result):
            made.kept = {name: self.named[name] for name in self._names.kept}
            for name, each in made.kept.items():
                add_notes(made, [f"Of the {name}: {said}" for said in each.report.get("notes", ())])
        return made

    def _take(self, step: Step) -> None:
        entry = step.entry
        if entry.takes in (Takes.FURTHER_IMAGES, Takes.FURTHER_ARRAYS):
            self._bring_over(step)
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
        if entry.takes is not Takes.LABELS or self.result is None:  # a recipe may start from labels
            made = step.run({entry.first: image} | inputs)
        else:
            seen = {"image": image} if "image" in entry.parameters else {}
            made = step.run({entry.first: self.result} | seen | inputs, image)
        if result_name:
            self.named[result_name] = made
        if entry.gives is Kind.IMAGE:
            self._images = [made]
        elif not step.aside:
            self.result = made

    def _bring_over(self, step: Step) -> None:
        first, *further = self._images
        if not further and isinstance(first, Scan) and isinstance(first.channel_axis, int):
            first, *further = (first.channels([each]) for each in range(first.n_channels))
        others = {name: each for name, each in self.given.items() if isinstance(each, Scan)}
        others = others if step.entry.takes is Takes.FURTHER_ARRAYS else {}
        if not further and not others:
            raise SegscopeError(
                f"The step {step.method} brings further channels onto the first, and there are "
                "none; give them, with --channel on the command line."
            )
        self._images = [first, *(step.run({"image": each, "like": first}) for each in further)]
        for name, each in others.items():
            self.given[name] = step.run({"image": replace(each, is_labels=True), "like": first})
