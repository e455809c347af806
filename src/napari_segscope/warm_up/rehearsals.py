"""Rehearsals: runs of each catalog entry on tiny images, which compile the kernels it needs."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from napari_segscope import catalog

if TYPE_CHECKING:
    from napari_segscope.warm_up.scenes import Scene

# These entries are compiled first, in this order, and are always loaded.
MAIN_JOBS = (
    "tissue",
    "nuclei",
    "objects",
    "measure",
    "annotate",
    "structures",
    "brain_mask",
    "lesions",
    "refine",
    "evaluate",
    "resample",
)

# These are the names of functions in `scenes`. A run on a real head first compiles the atlas's
# kernels itself, so "volume" comes first, to have the other kernels ready when that run needs them.
SCENES = ("volume", "head", "grey", "stained")


def rehearse(name: str, scene_name: str) -> None:
    """Run an entry on one scene. An entry that does not suit the scene fails silently."""
    from napari_segscope.core.notes import noting
    from napari_segscope.warm_up import scenes

    for work in _work_of(catalog.entry(name)):
        # A real run meets any fault again, and reports it.
        with suppress(Exception), noting():
            work(getattr(scenes, scene_name)())


def _work_of(entry: catalog.Entry) -> Iterator[Callable[["Scene"], object]]:
    if entry.name == "lesions":
        yield _find_lesions
    elif isinstance(entry, catalog.Operation):
        yield partial(_operate, entry)
    yield from _PANELS.get(entry.name, ())


def _operate(operation: catalog.Operation, scene: "Scene") -> None:
    offered = ["image", "labels", "truth", "like", "position"]
    # The scene's model is a pixel classifier, which no other method takes.
    if operation is catalog.CLASSIFY:
        offered.append("model")
    result = operation.function(
        **{name: getattr(scene, name) for name in offered if name in operation.parameters}
    )
    # A result computes its table on first use, with kernels of its own.
    getattr(result, "table", None)


def _find_lesions(_: "Scene") -> None:
    """Run `lesions` on a FLAIR phantom, since the method refuses all the other scenes."""
    from napari_segscope.segment import lesions
    from napari_segscope.warm_up.scenes import flair

    found = lesions(flair())
    found.table_of(found.labels)


def _measure(scene: "Scene") -> None:
    from napari_segscope.measure import regions

    regions(scene.labels, scene.image)


def _count_spots(scene: "Scene") -> None:
    from napari_segscope.measure import cells

    cells(scene.labels, scene.image, nuclei=scene.labels, spots=scene.labels)


def _outline(scene: "Scene") -> None:
    from napari_segscope.annotation import outline

    outline(scene.image, scene.strokes)


def _click(scene: "Scene") -> None:
    from napari_segscope.annotation.clicking import object_at
    from napari_segscope.annotation.outlining import Outliner

    plane = (scene.labels.ndim - 2, scene.labels.ndim - 1)
    object_at(Outliner(scene.image.data), scene.position, plane, 0 * scene.labels)


def _spread(scene: "Scene") -> None:
    from napari_segscope.annotation import Mosaic, spread

    mosaic = Mosaic(scene.image)
    mosaic.patches()
    spread(mosaic, scene.strokes)


def _doubt(scene: "Scene") -> None:
    from napari_segscope.annotation import object_doubts

    object_doubts(scene.labels, scene.image)


def _smooth_wide_labels(scene: "Scene") -> None:
    """Compile for the types of a layer and of a method's objects. The scenes have only 8 bits."""
    from napari_segscope.refine import smooth

    for dtype in ("uint16", "int32"):
        smooth(scene.labels.astype(dtype))


_PANELS: dict[str, list[Callable[["Scene"], object]]] = {
    "measure": [_measure],
    "annotate": [_outline, partial(_operate, catalog.CLASSIFY), _click, _doubt, _spread],
    "cells_and_spots": [
        *(partial(_operate, catalog.operation(name)) for name in ("nuclei", "grow_cells", "spots")),
        _count_spots,
    ],
    "refine": [*(partial(_operate, each) for each in catalog.REFINEMENTS), _smooth_wide_labels],
}
