"""The network as trained on a user's objects, with all that is needed to run it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, PositiveFloat, PositiveInt

from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.notes import note
from napari_segscope.core.parameters import Array
from napari_segscope.core.prepared_image import PreparedImage
from napari_segscope.segment.classifier.channels import trained_channel_order
from napari_segscope.segment.objects.nuclei.network import Network

# Pixel sizes that differ by more than this factor are taken to be in different units.
_MOST_PIXEL_RATIO = 8.0
# Tiny objects are enlarged by this factor at most, since time and memory grow with its square.
MAX_ZOOM = 3.0


class _Plain(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class Channel(_Plain):
    """The one channel that a model was trained on, of images that had several."""

    index: NonNegativeInt
    count: PositiveInt
    name: str = ""

    def among(self, count: int, names: Sequence[str]) -> int:
        """Its index in another image, by its name if that has names."""
        if self.name and (order := trained_channel_order([self.name], names)):
            return order[0]
        if count != self.count:
            raise SegscopeError(
                f"The model was trained on channel {self.index} of {self.count}, but this image "
                f"has {count}; give it the one channel that shows the objects."
            )
        return self.index


class ObjectSize(_Plain):
    """How large the objects were in the training images."""

    width: PositiveFloat
    """That of a disc with a typical object's area, in finest pixels."""
    pixel_size: PositiveFloat | None = None
    """Of those pixels, where it was known."""

    def pixel_ratio(self, prepared: PreparedImage) -> float:
        """How many times larger an image's pixels are than those that `width` is in."""
        if self.pixel_size is None or not prepared.has_spacing:
            return 1.0
        ratio = min(prepared.grid.spacing) / self.pixel_size
        if 1 / _MOST_PIXEL_RATIO <= ratio <= _MOST_PIXEL_RATIO:
            return ratio
        note(
            f"Its pixels are {ratio:.3g} times the size of those that the model was trained on. "
            "That was taken for another unit, and ignored; if it is true, give the size."
        )
        return 1.0

    def width_in(self, prepared: PreparedImage) -> float:
        """The same objects' width in the finest pixels of another image."""
        return self.width / self.pixel_ratio(prepared)


class InferenceSettings(_Plain):
    """How trained weights are to be run."""

    zoomed_width: Annotated[float, Field(gt=0, le=10_000)]
    """The width of a typical object in the network's own pixels."""
    is_colour: bool
    """Whether it saw colours. Otherwise it is shown their luminance."""
    is_elongated: bool
    """Whether its flows end on an object's centre line, as for fibres, and not in its middle."""
    sees_sides: bool = True
    """Whether a volume is also shown to it from the sides."""
    leniency: Annotated[float, Field(ge=-1, le=1)] = 0.0
    """This is added to the score of every candidate."""
    confidence: Annotated[float, Field(ge=0)] = 0.0
    """The mean over the candidates in its training images."""

    def zoom_for(self, width: float) -> float:
        """The factor that shows it objects of this width, in pixels, as it saw its own."""
        return min(self.zoomed_width / width, MAX_ZOOM)


class Validation(_Plain):
    """The object F1 on a part of the labels that was left out of the training."""

    before: float
    after: float
    overlap_before: float
    """The mean intersection over union of the objects that were found."""
    overlap_after: float
    n_objects: int
    """In that part."""
    has_gained: bool

    @property
    def sentence(self) -> str:
        """What a user is told."""
        part = f"On {self.n_objects} object{'s' * (self.n_objects != 1)} that it left out"
        scores = f"{part}, F1 went from {self.before:.2f} to {self.after:.2f}"
        # Outlines can be compared only where both models find most of the objects.
        if min(self.before, self.after) > 0.5:
            scores += (
                f", and the outlines' overlap from {self.overlap_before:.2f} to "
                f"{self.overlap_after:.2f}"
            )
        if self.has_gained:
            return f"{scores}."
        return f"{scores}. That is no clear gain, so the earlier model is kept."


@dataclass(frozen=True, eq=False)
class ObjectModel:
    """What `train_objects` returns, for `objects` and `nuclei` to run. It holds no pixels."""

    weights: Mapping[str, Array] = field(repr=False)
    """As float16, under PyTorch's names."""
    size: ObjectSize
    fit: InferenceSettings | None
    """None if the weights are still the shipped ones, which are then run as by `nuclei`."""
    channel: Channel | None = None
    learnt: tuple[str, ...] = field(default=(), repr=False)
    """A digest of the labels of each frame that it was trained on."""
    check: Validation | None = None
    """That of the training that returned it. A file does not hold it."""
    path: Path | None = None
    """The file that it was read from, if any."""

    @cached_property
    def network(self) -> Network:
        """Runs the weights without PyTorch."""
        return Network(self.weights)

    def __getstate__(self) -> dict[str, object]:
        # A batch sends the model to other processes, and an open session cannot travel.
        return {name: value for name, value in vars(self).items() if name != "network"}
