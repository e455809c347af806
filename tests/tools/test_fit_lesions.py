"""The script that refits the weights of `lesions`."""

import json
import sys

from napari_segscope import io, samples
from napari_segscope.segment.brain.lesions.model import (
    LesionModel,
    LesionProbabilities,
    shipped_model,
)
from support.heads import overlap
from tools import fit_lesions


def test_weights_fitted_to_a_folder_find_the_lesions_of_another_head(tmp_path, monkeypatch):
    taught = samples.lesion_phantom(3)
    io.write_image(tmp_path / "a_FLAIR.nii.gz", taught.image, like=taught.scan)
    io.write_image(tmp_path / "a_label.nii.gz", taught.truth, like=taught.scan)
    out = tmp_path / "weights.json"
    monkeypatch.setattr(sys, "argv", ["fit_lesions.py", str(tmp_path), "--out", str(out)])
    fit_lesions.main()

    model = LesionModel(**json.loads(out.read_text()))
    assert model.peaks.keys() == shipped_model().peaks.keys()
    assert model.voxels.keys() == shipped_model().voxels.keys()
    other = samples.lesion_phantom(3, seed=1)
    example = fit_lesions.Example.of(other.scan, other.truth > 0)
    found = LesionProbabilities(example.candidates, model).lesions(0.5)
    assert overlap(found > 0, example.truth > 0) > 0.8
