"""Compiling while the user looks at an image, so that a first run is as quick as a second.

A process of low priority compiles the kernels into numba's cache. The main process then loads the
kernels that the main jobs and the open widgets need. Importing this package imports neither numba
nor any method.
"""

from napari_segscope.warm_up.background import wait_until_warm, warm_up

__all__ = ["wait_until_warm", "warm_up"]
