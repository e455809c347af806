"""What a person has said of one image's objects, from which the class of each follows.

A click marks the pixels of its object and not its label. The classes are therefore a function of
the labels as they are, and come out right after any split, join, deletion or undo.
"""

import uuid
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, ValidationError

from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.kinds import LabelClass
from napari_segscope.core.label_colours import DISTINCT, Colour, default_colour
from napari_segscope.core.object_names import without_calls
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


class Renaming(BaseModel):
    """A class that was renamed or removed, which every image of its study is to follow once."""

    model_config = ConfigDict(frozen=True)

    mark: str = Field(default_factory=lambda: uuid.uuid4().hex)
    old: str
    new: str | None
    """None if it was removed."""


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
    renamings: tuple[Renaming, ...] = ()
    """Those that the names here have been through."""

    @classmethod
    def of_names(cls, classes: Mapping[int, LabelClass], dab_threshold: float | None) -> Self:
        """Those of objects that nobody has clicked, which may have names from elsewhere."""
        named = without_calls(classes)
        return cls(
            given={label: each.name for label, each in named.items()},
            colours={each.name: each.colour for each in named.values() if each.colour},
            dab_threshold=dab_threshold,
        )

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
        return self._after(Renaming(old=old, new=new))

    def without_class(self, name: str) -> Self:
        """Without a class and its examples."""
        return self._after(Renaming(old=name, new=None))

    def missed_renamings(self, other: "ObjectClasses") -> list[Renaming]:
        """Those that were made elsewhere, and not yet here, in their order."""
        return [each for each in other.renamings if each not in self.renamings]

    def renamed_like(self, other: "ObjectClasses") -> Self:
        """With the classes renamed and removed as they have been elsewhere."""
        classes = self
        for renaming in self.missed_renamings(other):
            classes = classes._after(renaming)
        return classes

    def _after(self, renaming: Renaming) -> Self:
        def name_now(name: str) -> str | None:
            return renaming.new if name == renaming.old else name

        colours = {name_now(name): colour for name, colour in self.colours.items()}
        given = {label: name_now(name) for label, name in self.given.items()}
        examples = [each.model_copy(update={"name": name_now(each.name)}) for each in self.examples]
        return self.changed(
            colours={name: colour for name, colour in colours.items() if name is not None},
            examples=tuple(each for each in examples if each.name is not None),
            given={label: name for label, name in given.items() if name is not None},
            renamings=(*self.renamings, renaming),
        )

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
        own = self.renamed_like(other)
        other = other.renamed_like(self)
        owners = {each.owner for each in other.examples} - {self.mark}
        theirs = [
            each.model_copy(update={"runs": ()})
            for each in other.examples
            if each.owner in owners and each.features
        ]
        replaced = {*owners, other.mark} - {self.mark}
        ours = [each for each in own.examples if each.owner not in replaced]
        return own.changed(
            colours=other.colours | own.colours,
            examples=(*theirs, *ours),
            spread=self.spread or other.spread,
        )

    def with_clicks_as_in(self, earlier: "ObjectClasses") -> Self:
        """With this image's clicks as they were at another time, and all else as it is now."""
        earlier = earlier.renamed_like(self)
        theirs = [each for each in self.examples if each.owner != self.mark]
        return self.changed(examples=(*theirs, *earlier.own_examples), spread=earlier.spread)

    def has_examples_of(self, other: "ObjectClasses") -> bool:
        """Whether the two have the same examples, in any order."""
        return sorted(map(repr, self.examples)) == sorted(map(repr, other.examples))
