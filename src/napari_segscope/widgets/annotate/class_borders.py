"""Lines between touching objects that are coloured by class, which would else look like one."""

from napari.layers import Labels

from napari_segscope.widgets.annotate.workspace import Workspace
from napari_segscope.widgets.base.hairlines import Hairlines
from napari_segscope.widgets.model.object_class_tracker import (
    can_have_classes,
    follows_classes,
    object_class_tracker,
)


def class_borders(workspace: Workspace) -> Hairlines:
    """Return lines that follow the labels being corrected, whenever their objects have classes."""
    dock = workspace.dock
    session = workspace.session

    def classified_objects() -> Labels | None:
        layer = session.labels
        has_classes = layer is not None and follows_classes(layer) and can_have_classes(layer)
        return layer if has_classes else None

    lines = Hairlines(
        dock, classified_objects, changing_layers=session.keeping_selection, between_objects=True
    )
    for signal in (session.layers_changed, object_class_tracker(dock.viewer).updated):
        dock.listen(signal, lines.outdate)
    lines.outdate()
    return lines
