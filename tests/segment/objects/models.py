"""Models of objects that are made without PyTorch, from the shipped weights."""

from napari_segscope.segment.objects.nuclei.model import InferenceSettings, ObjectModel, ObjectSize
from napari_segscope.segment.objects.nuclei.network import shipped_weights


def fit_of(**changes):
    fields = {"zoomed_width": 20, "is_colour": False, "is_elongated": False, "confidence": 0.7}
    return InferenceSettings(**fields | changes)


def shipped_model():
    """What a training returns that gained nothing."""
    return ObjectModel(shipped_weights(), ObjectSize(width=20), None)


def model_for(width=20, pixel_size=None, channel=None):
    """As if it had been trained on nuclei of this many pixels."""
    size = ObjectSize(width=width, pixel_size=pixel_size)
    return ObjectModel(shipped_weights(), size, fit_of(), channel)
