"""The script that refits the weights that judge objects."""

import json
import sys
import zipfile
from ast import literal_eval

import nibabel
import numpy as np
from PIL import Image

from napari_segscope import metrics
from napari_segscope.core.prepared_image import PreparedImage
from napari_segscope.segment.objects.result import Objects
from tools import fit_object_weights


def crowded_discs(seed):
    """Return an image of discs, some of which overlap, and their labels."""
    random = np.random.default_rng(seed)
    y, x = np.indices((160, 160))
    labels = np.zeros(y.shape, np.uint8)
    image = random.normal(20, 3, y.shape)
    for label in range(1, 41):
        row, column = random.integers(10, 150, 2)
        disc = np.hypot(y - row, x - column) < random.uniform(6, 9)
        labels[disc] = label
        image[disc] = random.normal(random.uniform(100, 200), 3, disc.sum())
    return image.astype(np.uint8), labels


def test_refitted_weights_prefer_elliptic_objects_and_clear_edges(tmp_path, monkeypatch, capsys):
    path = tmp_path / "discs.zip"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("index.json", json.dumps([[str(seed), "discs"] for seed in range(3)]))
        for seed in range(3):
            for name, pixels in zip((f"{seed}", f"{seed}.png"), crowded_discs(seed), strict=True):
                with archive.open(name, "w") as file:
                    Image.fromarray(pixels).save(file, "PNG")
    head = np.linalg.norm(np.indices((120, 120, 3))[:2] - 60, axis=0) < 50
    for name, voxels in {"FLAIR": 100 * head, "label": head}.items():
        nibabel.Nifti1Image(np.uint8(voxels), np.eye(4)).to_filename(tmp_path / f"a_{name}.nii.gz")
    arguments = ["fit", str(path), str(tmp_path), "--models", "shape", "outline"]
    monkeypatch.setattr(sys, "argv", arguments)
    monkeypatch.setattr(fit_object_weights, "SLICES_PER_SCAN", 2)
    monkeypatch.setattr(fit_object_weights, "N_STACKS", 1)
    fit_object_weights.main()

    lines = (line.split(" = ") for line in capsys.readouterr().out.splitlines())
    weights = {name: literal_eval(value) for name, value in lines}
    _, misfit_weight, *_ = weights["SHAPE_WEIGHTS"]
    edge_weight, *_ = weights["OUTLINE_WEIGHTS"]
    assert misfit_weight < 0 < edge_weight


def test_a_drawn_merge_split_and_miss_are_the_only_true_mistakes():
    y, x = np.indices((60, 200))
    centres = [20, 60, 79, 120, 170]
    truth = np.select([np.hypot(y - 30, x - centre) <= 10 for centre in centres], range(1, 6))
    labels = np.select([truth == 3, truth == 5, (truth == 4) & (x > 120)], [2, 0, 6], truth)
    image = np.random.default_rng(0).normal(100 * (truth > 0), 3)
    result = Objects(PreparedImage(image), labels, {})

    cases = dict(fit_object_weights.mistake_cases(result, truth))
    answers = {mistake: is_true.tolist() for mistake, (_, is_true) in cases.items()}
    assert answers == {"merge": [False, True, False, False], "split": [True], "miss": [True]}


def test_simulated_mistakes_are_scored_as_misses_merges_and_splits(monkeypatch):
    monkeypatch.setattr(fit_object_weights, "MISTAKE_RATE", 0.5)
    truth = np.kron(np.arange(1, 65).reshape(8, 8), np.ones((9, 9), int))
    labels = fit_object_weights.with_mistakes(truth, np.random.default_rng(0))
    right, missed, merged, split = 0, 1, 3, 4
    assert set(metrics.object_error_map(labels, truth).flat) >= {right, missed, merged, split}
