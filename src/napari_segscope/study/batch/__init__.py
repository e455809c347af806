"""A recipe run on files and folders."""

from napari_segscope.study.batch.planning import Batch, place_of

__all__ = ["Batch", "place_of"]
