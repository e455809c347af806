"""What Annotate relies on in every method that it offers."""

import numpy as np
import pytest
from skimage.segmentation import find_boundaries

from napari_segscope import catalog
from napari_segscope.core.kinds import Kind
from tests.annotation.scenes import twins

METHODS = [m for m in catalog.METHODS if m.gives is Kind.CLASSES]


@pytest.mark.parametrize("method", METHODS, ids=lambda each: each.name)
def test_painted_ids_background_and_unpainted_classes(method):
    image, truth = twins()
    image += 1 + (truth == 3)
    scribbles = np.zeros(truth.shape, np.uint16)
    scribbles[8, 20:100], scribbles[40, 85:95] = 300, 1
    labels = method.function(image, 3, scribbles=scribbles, background=300).labels
    inner = ~find_boundaries(truth)  # a method that smooths may blur the outlines
    assert (labels == np.array([0, 0, 2, 1])[truth])[inner].mean() > 0.99
