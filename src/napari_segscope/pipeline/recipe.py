"""A recipe: the steps that lead from an image to its labels. It is data, and runs no code."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from napari_segscope import catalog
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.kinds import Kind
from napari_segscope.pipeline.names import ResultNames
from napari_segscope.pipeline.runner import RecipeRun
from napari_segscope.pipeline.step import Channel, Step


@dataclass(frozen=True, init=False)
class Recipe:
    """One method with its settings, or several steps.

    Parameters
    ----------
    method
        An operation's name, or a list of `Step`s.
    parameters
        The settings of that one operation.
    non_zero_mask
        Use the image's non-zero pixels where no mask is given.
    channel
        The channel, by its name or its number from 0, for every step that names none.
    """

    steps: tuple[Step, ...]

    def __init__(
        self,
        method: str | Sequence[Step],
        parameters: Mapping[str, Any] | None = None,
        non_zero_mask: bool = False,
        channel: Channel = None,
    ) -> None:
        steps = [Step(method, parameters or {})] if isinstance(method, str) else list(method)
        if not steps:
            raise SegscopeError("A recipe needs at least one step.")
        for step in steps[:-1]:
            if step.entry.gives is Kind.TABLE:
                raise SegscopeError(f"{step.method} gives scores, so it must be the last step.")
        for index, step in enumerate(steps):
            if non_zero_mask and "mask" in step.entry.parameters:
                step = replace(step, non_zero_mask=True)
            if step.channel is None and step.entry.sees_the_image:
                step = replace(step, channel=channel)
            steps[index] = step
        # This raises an error if a step uses a result that no earlier step makes.
        ResultNames.after(steps)
        object.__setattr__(self, "steps", tuple(steps))

    @property
    def names(self) -> ResultNames:
        """Return the name of the last labels, and the names of the results kept beside them."""
        return ResultNames.after(self.steps)

    @property
    def main(self) -> Step:
        """Return the last step that segments the image, or else the last step not set aside."""
        steps = [step for step in self.steps if not step.aside]
        methods = [step for step in steps if isinstance(step.entry, catalog.Method)]
        return (methods or steps)[-1]

    @property
    def method(self) -> str:
        """Return the name of the `main` step's operation."""
        return self.main.method

    @property
    def parameters(self) -> Mapping[str, Any]:
        """Return the settings that the `main` step was given."""
        return self.main.parameters

    @property
    def non_zero_mask(self) -> bool:
        """Return whether the `main` step takes the non-zero pixels where no mask is given."""
        return self.main.non_zero_mask

    @property
    def gives_labels(self) -> bool:
        """Return whether the recipe ends in labels, and not in scores or an image."""
        entries = [step.entry for step in self.steps]
        return any(each.gives_labels for each in entries) and entries[-1].gives is not Kind.TABLE

    def with_main(self, **changes: Any) -> "Recipe":
        """Return the recipe with these fields of its `main` step changed."""
        return Recipe([replace(s, **changes) if s is self.main else s for s in self.steps])

    def with_channel_names(self, names: Sequence[str]) -> "Recipe":
        """Return the recipe with its channel numbers replaced by these names."""

        def named(step: Step) -> Step:
            if not names or not step.entry.sees_the_image:
                return step
            channels = [names[each] if isinstance(each, int) else each for each in step.channels]
            if not channels:
                channels = list(names)
            return replace(step, channel=channels[0] if len(channels) == 1 else tuple(channels))

        return Recipe([named(step) for step in self.steps])

    def run(self, image: Any, channels: Sequence[Any] = (), **arguments: Any) -> Any:
        """Run the steps.

        Parameters
        ----------
        image
            An array or a `Scan`; the labels, for a recipe that starts from labels.
        channels
            Further images to use as channels. Scans may lie on grids of their own.
        **arguments
            Such as `mask` or `spacing`, for every step that has a parameter of that name.

        Returns
        -------
        Result
            The last labels with their table; or the scores, or the image, that the recipe ends in.
            The labels' `kept` holds the other named results.
        """
        known = {name: None for step in self.steps for name in step.entry.parameters}
        for name in arguments:
            catalog.lookup(known, name, "a parameter of this recipe")
        return RecipeRun(image, channels, arguments).through(self.steps)
