"""A network that was trained on a user's objects, with the settings that are needed to run it.

The shipped weights are those that come with the package, which were trained on nuclei. Training
starts from them or from an earlier model. The network predicts flows, which are vectors towards the
centre of each object. A candidate is a possible object, and its confidence is the mean length of
its flows.

Unless a comment says otherwise, the constants were chosen by hand.
"""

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
_MAX_PIXEL_RATIO = 8.0
# Tiny objects are enlarged by this factor at most, since time and memory grow with its square.
MAX_ZOOM = 3.0


class _FrozenModel(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class Channel(_FrozenModel):
    """The one channel that a model was trained on, of images that had several."""

    index: NonNegativeInt
    count: PositiveInt
    name: str = ""

    def index_in(self, count: int, names: Sequence[str]) -> int:
        """Return the channel's index in another image, by its name if that image has names."""
        if self.name:
            order = trained_channel_order([self.name], names)
            if order:
                return order[0]
        if count != self.count:
            raise SegscopeError(
                f"The model was trained on channel {self.index} of {self.count}, but this image "
                f"has {count}; give it the one channel that shows the objects."
            )
        return self.index


class ObjectSize(_FrozenModel):
    """The size of the objects in the training images."""

    width: PositiveFloat
    """The diameter of a disc with a typical object's area, in units of the smallest spacing."""
    pixel_size: PositiveFloat | None = None
    """That smallest spacing, if it was known."""

    def pixel_ratio(self, prepared: PreparedImage) -> float:
        """Return the size of an image's pixels relative to those of the training images."""
        if self.pixel_size is None or not prepared.has_spacing:
            return 1.0
        ratio = min(prepared.grid.spacing) / self.pixel_size
        if 1 / _MAX_PIXEL_RATIO <= ratio <= _MAX_PIXEL_RATIO:
            return ratio
        note(
            f"Its pixels are {ratio:.3g} times the size of those that the model was trained on. "
            "That was taken for another unit, and ignored; if it is true, give the size."
        )
        return 1.0

    def width_in(self, prepared: PreparedImage) -> float:
        """Return the same objects' width in units of another image's smallest spacing."""
        return self.width / self.pixel_ratio(prepared)


class InferenceSettings(_FrozenModel):
    """The settings with which trained weights must be run."""

    zoomed_width: Annotated[float, Field(gt=0, le=10_000)]
    """The width of a typical object in the network's own pixels."""
    is_colour: bool
    """Whether the network was trained on colours. Otherwise it is shown their luminance."""
    is_elongated: bool
    """Whether the flows end on an object's centre line, as for fibres, and not at its centre."""
    sees_sides: bool = True
    """Whether the network is also run on the planes across a volume's other two axes."""
    leniency: Annotated[float, Field(ge=-1, le=1)] = 0.0
    """This is added to the score of every candidate object, so a higher value finds more."""
    confidence: Annotated[float, Field(ge=0)] = 0.0
    """The mean confidence of the candidates in the training images."""

    def zoom_for(self, width: float) -> float:
        """Return the zoom that gives objects of this width, in pixels, their size in training."""
        return min(self.zoomed_width / width, MAX_ZOOM)


class Validation(_FrozenModel):
    """The object F1 on a part of the labels that was left out of the training."""

    before: float
    """The F1 of the earlier model."""
    after: float
    """The F1 of the newly trained model."""
    overlap_before: float
    """The mean intersection over union of the objects that were found."""
    overlap_after: float
    n_objects: int
    """The number of objects in the part that was left out."""
    has_gained: bool
    """Whether the new model is clearly better than the earlier one."""

    @property
    def sentence(self) -> str:
        """Return the result as a sentence for the user."""
        noun = "object" if self.n_objects == 1 else "objects"
        part = f"On {self.n_objects} {noun} that it left out"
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
    """The result of `train_objects`, which `objects` and `nuclei` can run. It holds no pixels."""

    weights: Mapping[str, Array] = field(repr=False)
    """The float16 weights, under PyTorch's names."""
    size: ObjectSize
    fit: InferenceSettings | None
    """The settings to run with, or None if the weights are still the shipped ones. Those are run as
    `nuclei` runs them."""
    channel: Channel | None = None
    learnt: tuple[str, ...] = field(default=(), repr=False)
    """A digest of the labels of each frame that the model was trained on."""
    check: Validation | None = None
    """The validation of the training that returned this model. It is not saved to a file."""
    path: Path | None = None
    """The file that the model was read from, if any."""

    @cached_property
    def network(self) -> Network:
        """Return the network that runs these weights without PyTorch."""
        return Network(self.weights)

    def __getstate__(self) -> dict[str, object]:
        # A batch sends the model to other processes, and the network's open ONNX Runtime session
        # cannot be pickled.
        return {name: value for name, value in vars(self).items() if name != "network"}
