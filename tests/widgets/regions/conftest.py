import dask.array
import numpy as np
import pytest

from napari_segscope import samples
from napari_segscope.core import lazy
from napari_segscope.widgets.start.offers import offers
from napari_segscope.widgets.start.viewer_state import find_focused_layers
from support.hands import Hands

SHAPE = 33_000, 46_000
CORNER = 20_000, 30_000


class Slide:
    """A pyramid that holds one patch of nuclei, and notes each read of its finest level."""

    def __init__(self, viewer, shape=SHAPE, corner=CORNER):
        self.viewer = viewer
        self.patch = samples.nuclei_phantom().image
        self.corner = np.array(corner)
        self.reads = []
        finest = lazy.lazy_array(self._read, shape, self.patch.dtype, (256, 256))
        coarser = [
            dask.array.zeros(np.array(shape) // step, dtype=self.patch.dtype) for step in (8, 64)
        ]
        self.layer = viewer.add_image(
            [finest, *coarser],
            name="slide",
            scale=(0.5, 0.5),
            translate=(100, -40),
            units="um",
            contrast_limits=(0, float(self.patch.max())),
        )
        viewer.reset_view()

    def _read(self, box):
        self.reads.append(box)
        rows, columns = (
            np.arange(side.start, side.stop) - start
            for side, start in zip(box, self.corner, strict=True)
        )
        # The patch repeats without end.
        return self.patch[np.ix_(rows % self.patch.shape[0], columns % self.patch.shape[1])]

    @property
    def n_read(self):
        return sum(np.prod([side.stop - side.start for side in box]) for box in self.reads)

    def draw(self, *boxes, **options):
        """Each box is (top, left, bottom, right), counted from the patch's corner."""
        corners = [np.reshape(box, (2, 2)) + self.corner - 0.5 for box in boxes]
        world = [[self.layer.data_to_world(at) for at in each] for each in corners]
        return self.viewer.add_shapes(np.array(world), name="drawn", units="um", **options)

    def look_at(self, row, column, zoom=4):
        """The zoom is in the screen's pixels for each of the slide's."""
        camera = self.viewer.scene.camera
        camera.center = self.layer.data_to_world(self.corner + np.array([row, column]))
        camera.zoom = zoom / 0.5

    def corner_of(self, layer):
        """Where a layer starts, counted from the patch's corner."""
        return (self.layer.world_to_data(layer.data_to_world((0, 0))) - self.corner).tolist()


@pytest.fixture
def slide(viewer):
    canvas = Hands(viewer).canvas
    canvas.setUpdatesEnabled(False)
    yield Slide(viewer)
    canvas.setUpdatesEnabled(True)


@pytest.fixture
def settled(qtbot):
    """Waits until some tables or widgets have caught up, and returns the first."""

    def wait(*parts):
        qtbot.wait(20)
        qtbot.waitUntil(lambda: not any(each.busy for each in parts), timeout=300_000)
        return parts[0]

    return wait


@pytest.fixture
def take(viewer, dock):
    """Takes the offer of Start whose title begins so, and returns the step in view."""
    start = dock("start")

    def take(title, fails=False):
        found = offers(start.viewer_state(find_focused_layers(viewer)))
        [offer] = [each for each in found if each.title.startswith(title)]
        start.take(offer)
        assert start.note.is_warning == fails, start.note.text()
        return start.note.text() if fails else start.steps.widgets.get(start.steps.current)

    return take
