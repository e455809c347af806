"""A recipe run on files and folders."""

from napari_segscope.study.batch.inputs import place_of
from napari_segscope.study.batch.planning import Batch

__all__ = ["Batch", "place_of"]
