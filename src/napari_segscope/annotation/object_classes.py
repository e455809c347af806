"""The classes that a person has given to example objects of one image.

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
    """The `mark` of the `ObjectClasses` in which the object was clicked."""
    runs: tuple[tuple[NonNegativeInt, NonNegativeInt], ...] = ()
    """The start and the stop of each run of the object's pixels, as flat indices. Copies in other
    images have no runs."""
    features: dict[str, float] = {}
    """The object's measurements when it was clicked. They are empty until it has been measured."""

    @property
    def pixels(self) -> Array:
        """Return the flat indices of the object's pixels."""
        return np.concatenate([np.empty(0, int), *(np.arange(*run) for run in self.runs)])

    def labels_in(self, labels: Array) -> list[int]:
        """Return the labels that the example now has: its parts after a split, or a joined whole.

        A neighbour that has only been painted a little way into the example is left out.
        """
        pixels = self.pixels
        ids, counts = np.unique(labels.flat[pixels[pixels < labels.size]], return_counts=True)
        found = []
        for label, shared in zip(ids.tolist(), counts.tolist(), strict=True):
            if label == 0:
                continue
            # The shared pixels must be more than half of the example, or more than half of the
            # label.
            if 2 * shared > len(pixels) or 2 * shared > np.count_nonzero(labels == label):
                found.append(label)
        return found


class Renaming(BaseModel):
    """The renaming or removal of a class, which is applied once to every image of a study."""

    model_config = ConfigDict(frozen=True)

    mark: str = Field(default_factory=lambda: uuid.uuid4().hex)
    old: str
    new: str | None
    """The new name, or None if the class was removed."""


class ObjectClasses(BaseModel):
    """The classes with their examples, of this image and of others, and the threshold for DAB."""

    model_config = ConfigDict(frozen=True, ser_json_inf_nan="constants")

    format: Literal[1] = 1
    mark: str = Field(default_factory=lambda: uuid.uuid4().hex)
    """A random id that tells this image's classes from those of other images."""
    colours: dict[str, Colour] = {}
    """The colour of every class, by name. A class need not have an example yet."""
    examples: tuple[Example, ...] = ()
    given: dict[int, str] = {}
    """The classes that the objects had when they were loaded, by label. They apply while there is
    no example."""
    spread: dict[str, Annotated[float, Field(gt=0)]] = {}
    """The standard deviation of each measurement at the last click. It is stored so that editing
    one object does not change the class of another."""
    dab_threshold: float | None = None
    """The threshold for a positive object, or None if DAB is not scored."""
    renamings: tuple[Renaming, ...] = ()
    """The renamings that have already been applied to these classes."""

    @classmethod
    def of_names(cls, classes: Mapping[int, LabelClass], dab_threshold: float | None) -> Self:
        """Return classes without examples, for objects that may have names from elsewhere."""
        named = without_calls(classes)
        return cls(
            given={label: each.name for label, each in named.items()},
            colours={each.name: each.colour for each in named.values() if each.colour},
            dab_threshold=dab_threshold,
        )

    @classmethod
    def from_plain(cls, plain: Any) -> Self:
        """Rebuild the classes from the result of `model_dump`, as read from a file."""
        try:
            return cls.model_validate(plain)
        except ValidationError as error:
            raise SegscopeError(
                "The classes that were saved with these objects are damaged or from a later "
                "release; update napari-segscope, or delete the .corrections file beside them."
            ) from error

    @property
    def own_examples(self) -> list[Example]:
        """Return the examples that were clicked in this image."""
        return [each for each in self.examples if each.owner == self.mark]

    def changed(self, **fields: Any) -> Self:
        """Return a copy with other values in some fields."""
        return self.model_copy(update=fields)

    def with_class(self, name: str, colour: Colour | None = None) -> Self:
        """Return a copy with one more class, or with another colour for an existing class."""
        free = (each for each in _PALETTE if each not in self.colours.values())
        colour = colour or self.colours.get(name) or next(free, None)
        colour = colour or default_colour(len(self.colours) + 1)
        return self.changed(colours=self.colours | {name: colour})

    def renamed(self, old: str, new: str) -> Self:
        """Return a copy in which a class is renamed. Two classes with one name are merged."""
        return self._with_renaming(Renaming(old=old, new=new))

    def without_class(self, name: str) -> Self:
        """Return a copy without a class and its examples."""
        return self._with_renaming(Renaming(old=name, new=None))

    def missed_renamings(self, other: "ObjectClasses") -> list[Renaming]:
        """Return the renamings of `other` that have not been applied here, in order."""
        return [each for each in other.renamings if each not in self.renamings]

    def renamed_like(self, other: "ObjectClasses") -> Self:
        """Return a copy to which the renamings and removals of `other` are applied."""
        classes = self
        for renaming in self.missed_renamings(other):
            classes = classes._with_renaming(renaming)
        return classes

    def _with_renaming(self, renaming: Renaming) -> Self:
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
        """Return a copy in which an object is an example of a class or, for None, no example."""
        kept = [each for each in self.examples if each.labels_in(labels) != [label]]
        if name is None:
            return self.changed(examples=tuple(e for e in kept if label not in e.labels_in(labels)))
        # The edges are alternately the start and the stop of a run of the flattened object.
        edges = np.flatnonzero(np.diff(labels.ravel() == label, prepend=False, append=False))
        runs = tuple(zip(edges[::2].tolist(), edges[1::2].tolist(), strict=True))
        example = Example(name=name, owner=self.mark, runs=runs)
        return self.with_class(name).changed(examples=(*kept, example))

    def with_examples_of(self, other: "ObjectClasses") -> Self:
        """Return a copy with the examples of other images from `other`, replacing older copies."""
        own = self.renamed_like(other)
        other = other.renamed_like(self)
        owners = {each.owner for each in other.examples} - {self.mark}
        foreign_examples = [
            each.model_copy(update={"runs": ()})
            for each in other.examples
            if each.owner in owners and each.features
        ]
        replaced = {*owners, other.mark} - {self.mark}
        kept_examples = [each for each in own.examples if each.owner not in replaced]
        return own.changed(
            colours=other.colours | own.colours,
            examples=(*foreign_examples, *kept_examples),
            spread=self.spread or other.spread,
        )

    def with_clicks_as_in(self, earlier: "ObjectClasses") -> Self:
        """Return a copy with this image's examples as in `earlier`, and the rest unchanged."""
        earlier = earlier.renamed_like(self)
        foreign_examples = [each for each in self.examples if each.owner != self.mark]
        return self.changed(
            examples=(*foreign_examples, *earlier.own_examples), spread=earlier.spread
        )

    def has_examples_of(self, other: "ObjectClasses") -> bool:
        """Return whether `other` has the same examples, in any order."""
        return sorted(map(repr, self.examples)) == sorted(map(repr, other.examples))
