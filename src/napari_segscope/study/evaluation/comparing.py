"""Running several recipes over a folder of images, and scoring them as one study."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from napari_segscope import io
from napari_segscope.core import progress
from napari_segscope.core.errors import SegscopeError
from napari_segscope.metrics.evaluation import require_metrics
from napari_segscope.study.batch import Batch
from napari_segscope.study.cases import listed, require_outside
from napari_segscope.study.comparison import require_comparable
from napari_segscope.study.evaluation.study import Study, evaluate_folders


def compare_on_folder(
    images: Path,
    recipes: Mapping[str, io.Recipe],
    out: Path,
    *,
    truth: Path | None = None,
    masks: Path | None = None,
    metrics: Sequence[str] | None = None,
) -> Study:
    """Run each recipe as a batch into `out/labels/NAME`, and score those folders.

    The recipes are given by NAME, as `folder_name` makes it. A second run labels only what is new.
    """
    require_comparable(recipes.values())
    require_metrics(metrics or (), has_truth=truth is not None, has_image=True)
    require_outside(out, list(filter(None, (images, truth, masks))))
    companions = {role: path for role, path in (("truth", truth), ("mask", masks)) if path}
    folders = []
    failures = []
    for index, (name, recipe) in enumerate(recipes.items()):
        with progress.one_of(name, index, len(recipes)):
            batch = Batch(recipe, images, out / "labels" / name, companions=companions, match=True)
            failed = batch.run().failures
        if failed:
            names = listed([each.name for each in failed])
            failures.append(f"{name} gave no labels for {names}. {failed[0].public_message}")
        if len(failed) < len(batch):
            folders.append(batch.out)
    if not folders:
        raise SegscopeError(failures[0])
    # An earlier run may have left the labels of an image that has gone since.
    study = evaluate_folders(
        folders, truth or (), images=images, masks=masks, metrics=metrics, only_with_images=True
    )
    study.results.sentences.extend(failures)
    return study


def folder_name(title: str) -> str:
    """Turn a recipe's title into a name that every file system allows."""
    return re.sub(r"[^\w.-]+", "_", title).strip("_.")
