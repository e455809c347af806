"""Evaluate: the scores of one image, or of whole folders."""

from napari_segscope.widgets.evaluate.widget import EvaluateWidget

__all__ = ["EvaluateWidget"]
