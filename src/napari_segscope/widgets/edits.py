"""What the buttons that start a new label do."""

from napari.layers import Labels

from napari_segscope.widgets.adapters.edits import require_fit


def take_new_label(layer: Labels) -> None:
    """Paint with a label that is not in use."""
    label = int(layer.data.max()) + 1
    require_fit(layer, label)
    layer.selected_label = label
