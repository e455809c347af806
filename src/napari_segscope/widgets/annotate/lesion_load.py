"""The number and the total volume of the lesions that are being corrected."""

from napari_segscope.annotation.lesions import LesionSource
from napari_segscope.widgets.adapters.roles import holds_lesions
from napari_segscope.widgets.annotate.workspace import Workspace
from napari_segscope.widgets.base.lesion_table import LesionTable
from napari_segscope.widgets.base.parts import CollapsibleSection, column


class LesionLoad:
    """A line of totals above a table of lesions, shown only while the labels are lesions.

    The first measurement also fits the scan's lesion model, so the user's first click is fast.
    """

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self.table = LesionTable(workspace.dock)
        self.table.save_button.hide()
        self.native = column(self.table.totals, CollapsibleSection("Each lesion", self.table))
        self.native.hide()
        workspace.result_changed.connect(workspace.attempt(self._follow))
        workspace.dock.listen(workspace.session.layers_changed, self.table.clear)

    def _follow(self) -> None:
        workspace = self._workspace
        layer = workspace.session.labels
        self.table.clear()
        self.native.hide()
        if layer is None or not holds_lesions(layer, workspace.viewer.layers):
            return
        source = workspace.source_of(layer)
        if isinstance(source, LesionSource):
            self.table.follow_lesions(layer, lambda: source.result)
            self.native.show()
