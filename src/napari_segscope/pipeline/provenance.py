"""The steps that led from opened files to a result, as a recipe and as Python code.

Each `Input` of a step may have a `Provenance` of its own, so the steps form a tree. A recipe is
only a chain, which carries the images and one set of labels from step to step. An input is chained
if the recipe makes it again. Python code can express the whole tree.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from napari_segscope.catalog import Takes
from napari_segscope.core.parameters import Array
from napari_segscope.pipeline.recipe import Recipe
from napari_segscope.pipeline.step import Channel, Step


@dataclass(frozen=True, eq=False)
class Input:
    """An image or a set of labels that was given to a step."""

    key: object
    """All inputs that come from the same file have the same key."""
    name: str
    code: Callable[[], str]
    """A function that returns a Python expression for the input in its present state."""
    provenance: "Provenance | None" = None
    """The step that made the input, or None if the input was opened from a file."""
    is_edited: bool = False
    """Whether the input was changed by hand after that step."""
    channel: int = 0
    n_channels: int = 1
    """The number of channels in the input's file."""
    channel_name: str = ""
    stains_dna: bool = False
    is_drawn: bool = False
    """Whether the input is a region that was drawn on one image. Other images have no file for
    it."""


@dataclass(frozen=True, eq=False)
class Provenance:
    """A step with its inputs, by parameter. An image's further channels follow the image."""

    step: Step
    inputs: Mapping[str, tuple[Input, ...]]
    layout: Mapping[str, Any] = field(default_factory=dict)
    """Arguments, such as a spacing, that replaced the inputs' own values."""
    whole_recipe: tuple[Step, ...] = ()
    """If several steps ran on the image at once, all those steps with their channels."""

    def recipe(self) -> Recipe:
        """Return every step from the opened image onwards. `left_out` lists what is missing."""
        steps_by_key = dict(self._steps(self.files()))
        return Recipe(list(steps_by_key.values()))

    def files(self) -> list[Input]:
        """Return one input for each opened file, in the order that numbers their channels."""
        return list({each.key: each for each in self._images()}.values())

    def left_out(self) -> list[str]:
        """Return a phrase for each thing that affected the result but is not in the recipe."""
        chained = self._chained()
        phrases = []
        for each in self._made_inputs():
            if each.is_edited:
                phrases.append(f"your edits to {each.name!r}")
        for each in self._made_inputs():
            if each not in chained:
                phrases.append(f"the making of {each.name!r}")
        for each in chained:
            assert each.provenance is not None
            phrases += each.provenance.left_out()
        return list(dict.fromkeys(phrases))

    def companions(self) -> list[str]:
        """Return the names of the step's further inputs, such as a mask, that no recipe makes."""
        chained = self._chained()
        return [
            name
            for name, given in self.inputs.items()
            if name != self.step.entry.first
            and any(each not in chained and not each.is_drawn for each in given)
        ]

    def _labels_input(self) -> tuple[str, Input] | None:
        """Return the parameter and the input that get a recipe's current labels, if any."""
        for name, given in self.inputs.items():
            provenance = given[0].provenance if given else None
            if provenance is None or not provenance.step.entry.gives_labels:
                continue
            # Lesions are chained only if they were found on the same files. Otherwise a recipe
            # would put a T1 scan on the grid of the FLAIR scan that the lesions were found on.
            if name != "lesions":
                return name, given[0]
            if _files_of(provenance._images()) == _files_of(self._own_images()):
                return name, given[0]
        return None

    def _made_inputs(self) -> list[Input]:
        """Return the inputs that an earlier step made."""
        return [each for given in self.inputs.values() for each in given if each.provenance]

    def _chained(self) -> list[Input]:
        """Return the inputs that a recipe makes again: all images, and one set of labels."""
        chained = []
        for each in self._made_inputs():
            assert each.provenance is not None
            if not each.provenance.step.entry.gives_labels:
                chained.append(each)
        labels = self._labels_input()
        if labels:
            chained.append(labels[1])
        return chained

    def _images(self) -> Iterator[Input]:
        """Yield the opened images behind the result, starting with the one that sets the grid."""
        labels = self._labels_input()
        if labels and labels[1].provenance:
            yield from labels[1].provenance._images()
        yield from self._own_images()

    def _own_images(self) -> Iterator[Input]:
        """Yield the opened images behind this step's `like` and `image` inputs."""
        for each in (*self.inputs.get("like", ()), *self.inputs.get("image", ())):
            yield from each.provenance._images() if each.provenance else [each]

    def _steps(self, files: list[Input]) -> Iterator[tuple[object, Step]]:
        """Yield the steps in order, each with a key. Steps with equal keys are one step."""
        if self.whole_recipe:
            yield from (((self, at), step) for at, step in enumerate(self.whole_recipe))
            return
        for each in self._chained():
            assert each.provenance is not None
            yield from each.provenance._steps(files)
        step = self.step
        labels = self._labels_input()
        if labels and labels[0] != step.entry.first:
            step = replace(step, labels_as=labels[0])
        if step.entry.sees_the_image:
            yield self, replace(step, channel=self._channel(files))
        elif step.entry.takes is Takes.LABELS:
            yield self, step
        else:
            # One such step serves all further channels, so the method's name is its key.
            yield step.method, step

    def _channel(self, files: list[Input]) -> Channel:
        """Return the channels that the step saw, numbered through all files; None for all."""
        numbers = []
        for each in self.inputs.get("image", ()):
            while each.provenance and each.provenance.inputs.get("image"):
                each = each.provenance.inputs["image"][0]
            before = files[: [file.key for file in files].index(each.key)]
            numbers.append(sum(file.n_channels for file in before) + each.channel)
        if not numbers or numbers == list(range(sum(file.n_channels for file in files))):
            return None
        # Another file may have that stain in another place, or another stain for DNA.
        if len(numbers) == len(files) == 1 and self.step.method == "nuclei":
            if each.stains_dna:
                return None
            return each.channel_name or numbers[0]
        return numbers[0] if len(numbers) == 1 else tuple(numbers)

    def python(self, imports: str = "") -> str:
        """Return a program that computes `result` again. The inputs' expressions need `imports`."""
        lines: list[str] = []
        packages: set[str] = set()
        self._write("result", lines, packages, {})
        head = f"from napari_segscope import {', '.join(sorted(packages))}"
        return "\n".join([head, *imports.splitlines(), "", *lines])

    def _write(
        self, variable: str, lines: list[str], packages: set[str], names: "dict[Provenance, str]"
    ) -> None:
        """Append the code that assigns this result to `variable`, after that of earlier steps.

        `packages` collects the packages to import, and `names` the variable of each earlier step.
        """

        def expression(each: Input) -> str:
            if each.provenance is None or each.is_edited:
                return each.code()
            if each.provenance not in names:
                names[each.provenance] = f"step_{len(names) + 1}"
                each.provenance._write(names[each.provenance], lines, packages, names)
            return names[each.provenance]

        entry = self.step.entry
        code = {}
        for name, given in self.inputs.items():
            parts = [expression(each) for each in given]
            code[name] = parts[0] if len(parts) == 1 else f"[{', '.join(parts)}]"
        if self.whole_recipe:
            images = [expression(each) for each in self.inputs["image"]]
            packages.add("io")
            lines.append(f"{variable} = io.Recipe([")
            lines += [f"    {step.python()}," for step in self.whole_recipe]
            lines.append(f"]).run({images[0]}, [{', '.join(images[1:])}])")
            return
        if self.step.non_zero_mask and "mask" not in code:
            name = "image" if "image" in code else entry.first
            if len(self.inputs[name]) > 1:
                code[name] = f"geometry.join_channels({code[name]})"
            packages.add("geometry")
            lines.append(f"{name} = {code[name]}")
            code |= {name: name, "mask": f"geometry.as_scan({name}).non_zero"}
        for name, value in {**self.layout, **self.step.parameters}.items():
            # A model is given by its file, or else is left for the user to supply.
            if entry.parameters[name].stored:
                code[name] = repr(str(value.path)) if value.path else name
            elif value != entry.parameters[name].default:
                code[name] = repr(value)
        packages.add(entry.package)
        lines.append(f"{variable} = {entry.package}.{entry.name}(")
        lines += [*(f"    {name}={value}," for name, value in code.items()), ")"]
        # A plain array has lost its geometry, which the next step needs.
        if variable != "result" and entry.result_type == Array:
            taken = code[entry.first]
            if entry.takes is Takes.LABELS:
                packages.add("geometry")
                lines.append(f"{variable} = geometry.as_scan({taken}).with_labels({variable})")
            else:
                lines.append(f"{variable} = {taken}.with_data({variable}, {taken}.channel_axis)")


def _files_of(images: Iterator[Input]) -> set[object]:
    return {each.key for each in images}
