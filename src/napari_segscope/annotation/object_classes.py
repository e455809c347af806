"""What a person has said of one image's objects, from which the class of each follows.

A click marks the pixels of its object and not its label. The classes are therefore a function of
the labels as they are, and come out right after any split, join, deletion or undo.
"""

import uuid
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, ValidationError

from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.label_colours import DISTINCT, Colour, default_colour
from napari_segscope.core.parameters import Array

# Green, magenta and yellow come first, since blue and orange look like haematoxylin and DAB.
_PALETTE = (*DISTINCT[2:], *DISTINCT[:2])


class Example(BaseModel):
    """One object that was clicked into a class."""

    model_config = ConfigDict(frozen=True, ser_json_inf_nan="constants")

    name: str
    owner: str
    """The `mark` of the `ObjectClasses` in which it was clicked."""
    runs: tuple[tuple[NonNegativeInt, NonNegativeInt], ...] = ()
    """The start and the stop of each run of its pixels, as flat indices. Only its owner has any."""
    features: dict[str, float] = {}
    """Its measurements when it was clicked. They are empty until it has been measured."""

    @property
    def pixels(self) -> Array:
        """The flat indices of its pixels."""
        return np.concatenate([np.empty(0, int), *(np.arange(*run) for run in self.runs)])

    def labels_in(self, labels: Array) -> list[int]:
        """The objects that it stands for: its parts after a split, or the whole after a join.

        A neighbour that has only been painted a little way into it is none of them.
        """
        pixels = self.pixels
        ids, counts = np.unique(labels.flat[pixels[pixels < labels.size]], return_counts=True)
        found = []
        for label, shared in zip(ids.tolist(), counts.tolist(), strict=True):
            if label == 0:
                continue
            if 2 * shared > len(pixels) or 2 * shared > np.count_nonzero(labels == label):
                found.append(label)
        return found


class ObjectClasses(BaseModel):
    """The classes with their examples, of this image and of others, and the threshold for DAB."""

    model_config = ConfigDict(frozen=True, ser_json_inf_nan="constants")

    format: Literal[1] = 1
    mark: str = Field(default_factory=lambda: uuid.uuid4().hex)
    colours: dict[str, Colour] = {}
    """Every class by its name, also one that has no example yet."""
    examples: tuple[Example, ...] = ()
    given: dict[int, str] = {}
    """The classes that objects came with, by label. They hold while there is no example."""
    spread: dict[str, Annotated[float, Field(gt=0)]] = {}
    """That of each measurement at the last click. It is kept so that an edit changes no other."""
    dab_threshold: float | None = None
    """None where the stain is not scored."""

    @classmethod
    def from_plain(cls, plain: Any) -> Self:
        """The reverse of `model_dump`, for data from a file."""
        try:
            return cls.model_validate(plain)
        except ValidationError as error:
            raise SegscopeError(
                "The classes that were saved with these objects are damaged or from a later "
                "release; update napari-segscope, or delete the .corrections file beside them."
            ) from error

    @property
    def own_examples(self) -> list[Example]:
        """Those that were clicked in this image."""
        return [each for each in self.examples if each.owner == self.mark]

    def changed(self, **fields: Any) -> Self:
        """The same with other values in some fields."""
        return self.model_copy(update=fields)

    def with_class(self, name: str, colour: Colour | None = None) -> Self:
        """With a further class, or with another colour for one."""
        free = (each for each in _PALETTE if each not in self.colours.values())
        colour = colour or self.colours.get(name) or next(free, None)
        colour = colour or default_colour(len(self.colours) + 1)
        return self.changed(colours=self.colours | {name: colour})

    def renamed(self, old: str, new: str) -> Self:
        """With another name for a class. Two classes that get one name become one."""
        colours = {new if name == old else name: colour for name, colour in self.colours.items()}
        given = {label: new if name == old else name for label, name in self.given.items()}
        examples = [
            each.model_copy(update={"name": new}) if each.name == old else each
            for each in self.examples
        ]
        return self.changed(colours=colours, examples=tuple(examples), given=given)

    def without_class(self, name: str) -> Self:
        """Without a class and its examples."""
        colours = {each: colour for each, colour in self.colours.items() if each != name}
        examples = tuple(each for each in self.examples if each.name != name)
        given = {label: each for label, each in self.given.items() if each != name}
        return self.changed(colours=colours, examples=examples, given=given)

    def clicked(self, labels: Array, label: int, name: str | None) -> Self:
        """With an object as an example of a class or, for None, as no example."""
        kept = [each for each in self.examples if each.labels_in(labels) != [label]]
        if name is None:
            return self.changed(examples=tuple(e for e in kept if label not in e.labels_in(labels)))
        edges = np.flatnonzero(np.diff(labels.ravel() == label, prepend=False, append=False))
        runs = tuple(zip(edges[::2].tolist(), edges[1::2].tolist(), strict=True))
        example = Example(name=name, owner=self.mark, runs=runs)
        return self.with_class(name).changed(examples=(*kept, example))

    def with_examples_of(self, other: "ObjectClasses") -> Self:
        """With what was taught elsewhere, in place of any earlier copies of that."""
        owners = {each.owner for each in other.examples} - {self.mark}
        theirs = [
            each.model_copy(update={"runs": ()})
            for each in other.examples
            if each.owner in owners and each.features
        ]
        replaced = {*owners, other.mark} - {self.mark}
        ours = [each for each in self.examples if each.owner not in replaced]
        return self.changed(
            colours=other.colours | self.colours,
            examples=(*theirs, *ours),
            spread=self.spread or other.spread,
        )

    def has_examples_of(self, other: "ObjectClasses") -> bool:
        """Whether the two have the same examples, in any order."""
        return sorted(map(repr, self.examples)) == sorted(map(repr, other.examples))
