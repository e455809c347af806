import pytest

from napari_segscope.widgets.annotate.scribble_tool import SPREAD
from support.hands import Hands
from tests.annotation.scenes import twins


class Annotator(Hands):
    """Waits for the widget after everything it does."""

    def __init__(self, viewer, widget, qtbot):
        super().__init__(viewer)
        self.widget, self.qtbot = widget, qtbot

    def wait(self):
        self.qtbot.wait(5)
        self.qtbot.waitUntil(lambda: not self.widget.busy, timeout=300_000)

    def press(self, key):
        self.key(key)
        self.wait()

    def stroke(self, label, *pixels, **options):
        self.viewer.layers.selection.active.selected_label = label
        self.drag(*pixels, **options)
        self.wait()

    def spread_plain_classes(self):
        """The twins differ only by place, and all three of their labels are to show."""
        session = self.widget.session
        session.study_classes = session.study_classes._replace(background=None)
        self.widget.scribble.method.value = SPREAD

    def scribble_twins(self):
        self.spread_plain_classes()
        self.press("q")
        self.stroke(1, (8, 20), (8, 100))
        self.stroke(2, (40, 20), (40, 40))
        self.stroke(3, (40, 80), (40, 100))

    @property
    def labels(self):
        return self.widget.workspace.labels.value

    @property
    def message(self):
        return self.widget.note.text()


@pytest.fixture
def annotate(viewer, dock, qtbot):
    canvas = Hands(viewer).canvas
    canvas.setUpdatesEnabled(False)  # drawing without a GPU would take most of the time

    def start(image=None, labels=None, **placement):
        viewer.add_image(twins()[0] if image is None else image, name="twins", **placement)
        if labels is not None:
            viewer.add_labels(labels, name="given", **placement)
        annotator = Annotator(viewer, dock("annotate"), qtbot)
        annotator.wait()
        viewer.reset_view()
        return annotator

    yield start
    canvas.setUpdatesEnabled(True)
