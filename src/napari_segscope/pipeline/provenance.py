"""How something was made, back to what was opened: as a recipe, and as Python."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from napari_segscope.catalog import Takes
from napari_segscope.core.parameters import Array
from napari_segscope.pipeline.recipe import Recipe
from napari_segscope.pipeline.step import Channel, Step


@dataclass(frozen=True, eq=False)
class Input:
    """One image or labels that went into a step."""

    key: object
    """The same for every input that comes from one file."""
    name: str
    code: Callable[[], str]
    """An expression for it as it is now."""
    provenance: "Provenance | None" = None
    is_edited: bool = False
    """Whether it was changed by hand after its making."""
    channel: int = 0
    n_channels: int = 1
    """Of its file."""
    channel_name: str = ""
    stains_dna: bool = False
    is_drawn: bool = False
    """Whether it is a region that was drawn on one image, for which no other has a file."""


@dataclass(frozen=True, eq=False)
class Provenance:
    """A step with its inputs by parameter. Further channels follow the image."""

    step: Step
    inputs: Mapping[str, tuple[Input, ...]]
    layout: Mapping[str, Any] = field(default_factory=dict)
    """Arguments, such as a spacing, that stood in for those of the inputs."""
    whole_recipe: tuple[Step, ...] = ()
    """Where several steps ran on the image at once: all of them, with their channels."""

    def recipe(self) -> Recipe:
        """Every step from the opened image on. What a recipe cannot hold is in `left_out`."""
        return Recipe(list(dict(self._steps(self.files())).values()))

    def files(self) -> list[Input]:
        """One input for each opened file behind it, in the order that numbers their channels."""
        return list({each.key: each for each in self._images()}.values())

    def left_out(self) -> list[str]:
        """A phrase for each thing that went into it and is no part of its recipe."""
        chained = self._chained()
        every = [each for given in self.inputs.values() for each in given]
        phrases = [
            f"your edits to {each.name!r}" for each in every if each.provenance and each.is_edited
        ]
        phrases += [f"the making of {e.name!r}" for e in every if e.provenance and e not in chained]
        earlier = (each.provenance.left_out() for each in chained if each.provenance)
        return list(dict.fromkeys([*phrases, *(phrase for each in earlier for phrase in each)]))

    def companions(self) -> list[str]:
        """The further inputs of its own step, such as a mask, that a recipe does not make."""
        chained = self._chained()
        return [
            name
            for name, given in self.inputs.items()
            if name != self.step.entry.first
            and any(each not in chained and not each.is_drawn for each in given)
        ]

    def _labels_input(self) -> tuple[str, Input] | None:
        """The input that stands for the labels so far, with its parameter."""
        for name, given in self.inputs.items():
            provenance = given[0].provenance if given else None
            if provenance is None or not provenance.step.entry.gives_labels:
                continue
            # A recipe would put a T1 on the grid of the FLAIR that its lesions were found on.
            if name != "lesions" or _files_of(provenance._images()) == _files_of(
                self._own_images()
            ):
                return name, given[0]
        return None

    def _chained(self) -> list[Input]:
        """The inputs whose making a recipe repeats: all images, and one lot of labels."""
        every = [each for given in self.inputs.values() for each in given if each.provenance]
        images = [
            each
            for each in every
            if each.provenance and not each.provenance.step.entry.gives_labels
        ]
        return images + [found[1] for found in [self._labels_input()] if found]

    def _images(self) -> Iterator[Input]:
        """The opened images behind it, the one whose grid counts first."""
        labels = self._labels_input()
        if labels and labels[1].provenance:
            yield from labels[1].provenance._images()
        yield from self._own_images()

    def _own_images(self) -> Iterator[Input]:
        for each in (*self.inputs.get("like", ()), *self.inputs.get("image", ())):
            yield from each.provenance._images() if each.provenance else [each]

    def _steps(self, files: list[Input]) -> Iterator[tuple[object, Step]]:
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
        else:  # one such step serves all further channels
            yield self if step.entry.takes is Takes.LABELS else step.method, step

    def _channel(self, files: list[Input]) -> Channel:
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
            return None if each.stains_dna else each.channel_name or numbers[0]
        return numbers[0] if len(numbers) == 1 else tuple(numbers)

    def python(self, imports: str = "") -> str:
        """A program that makes it again, as `result`. Its inputs' expressions need `imports`."""
        lines: list[str] = []
        packages: set[str] = set()
        self._write("result", lines, packages, {})
        head = f"from napari_segscope import {', '.join(sorted(packages))}"
        return "\n".join([head, *imports.splitlines(), "", *lines])

    def _write(
        self, variable: str, lines: list[str], packages: set[str], names: "dict[Provenance, str]"
    ) -> None:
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
            if entry.parameters[name].stored:  # by its file, or else left for the user to supply
                code[name] = repr(str(value.path)) if value.path else name
            elif value != entry.parameters[name].default:
                code[name] = repr(value)
        packages.add(entry.package)
        lines.append(f"{variable} = {entry.package}.{entry.name}(")
        lines += [*(f"    {name}={value}," for name, value in code.items()), ")"]
        if variable != "result" and entry.result_type == Array:  # which has lost its geometry
            taken = code[entry.first]
            if entry.takes is Takes.LABELS:
                packages.add("geometry")
                lines.append(f"{variable} = geometry.as_scan({taken}).with_labels({variable})")
            else:
                lines.append(f"{variable} = {taken}.with_data({variable}, {taken}.channel_axis)")


def _files_of(images: Iterator[Input]) -> set[object]:
    return {each.key for each in images}
