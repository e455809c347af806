"""Work around faults and gaps in napari and magicgui. Each workaround states its reason.

No other package uses their private names or patches their objects. Every workaround here affects
one viewer, layer or widget, never the whole process. The module `no_qt` imports no Qt, so that
`widgets.model` may use it. The module `qt` holds the workarounds that need Qt.
"""
