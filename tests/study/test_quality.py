import numpy as np
import pandas as pd
import pytest
import tifffile
from scipy import ndimage

from napari_segscope import io, samples
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.kinds import LabelClass
from napari_segscope.study.batch import Batch
from napari_segscope.study.batch.ranking import OUTLIER_Z_SCORE, ranking
from napari_segscope.study.batch.segmenting import segment_input
from napari_segscope.study.quality import class_quality, entropy_focus, image_quality
from support import damage
from tests.study.folders import discs, pictures


@pytest.mark.parametrize("sigma", [0.8, 2.5, 6])
def test_noise_is_measured_also_on_8_bits(sigma):
    clean = 40 + 120 * (discs(0)[1].repeat(6, 0).repeat(6, 1) > 0)
    image = np.round(clean + np.random.default_rng(0).normal(0, sigma, clean.shape))
    figures = image_quality(io.Scan.picture(image.astype(np.uint8), (1, 1)))
    assert figures["noise"] == pytest.approx(np.std(image - clean), rel=0.08)


def test_efc_is_1_for_an_even_image_and_0_for_one_bright_voxel():
    assert entropy_focus(np.full((6, 7, 8), 3.0)) == pytest.approx(1)
    assert entropy_focus(np.eye(1, 336).reshape(6, 7, 8)) == 0


def test_cjv_and_contrast_are_those_of_their_formulas():
    rng = np.random.default_rng(0)
    labels = rng.integers(0, 4, (9, 10, 11))
    scan = io.Scan.placed(rng.normal(30.0 * labels, 4), np.eye(4))
    classes = {2: LabelClass("Grey matter"), 3: LabelClass("White matter")}
    grey, white = scan.data[labels == 2], scan.data[labels == 3]
    contrast = white.mean() - grey.mean()
    expected = {"cjv": (grey.std() + white.std()) / contrast, "cnr": contrast / 4}
    found = class_quality(scan, scan.with_labels(labels, None, classes), 4)
    assert found == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("image", [np.zeros((8, 8)), np.ones((2, 50)), np.full((8, 8), np.nan)])
def test_a_blank_image_has_no_figures(image):
    assert image_quality(io.Scan.picture(image, (1, 1))) == {}


def test_damaged_scans_are_the_most_suspect_each_with_its_reason():
    heads = (
        ndimage.gaussian_filter(np.random.default_rng(n).normal(size=(40,) * 3), 2)
        for n in range(6)
    )
    inside = np.linalg.norm(np.indices((40,) * 3) - 20, axis=0) < 17
    noise = np.random.default_rng(0).normal(0, 4, inside.shape)
    images = {
        f"clean{n}": np.abs(inside * (100 + 200 * each) + noise) for n, each in enumerate(heads)
    }
    image = images["clean0"]
    noise = image_quality(io.Scan.placed(image, np.eye(4)))["noise"]
    images |= {
        "ghosting": damage.with_ghosts(image),
        "high noise": damage.with_noise(image, noise),
        "a dim or bright slice": damage.with_dim_slice(image),
    }
    figures = [image_quality(io.Scan.placed(each, np.eye(4))) for each in images.values()]
    table = pd.DataFrame({"input": list(images), "count": [10_000, *[100] * 8]})
    ranked = ranking(table, pd.DataFrame(figures, index=list(images)))
    assert ranked["input"][:3].tolist() == ranked["why"][:3].tolist()
    assert ranked["why"][3] == "high total size"
    assert (ranked["unusual"][4:] < OUTLIER_Z_SCORE).all()


def test_a_scan_too_damaged_to_label_is_still_ranked(tmp_path, monkeypatch):
    images = pictures(tmp_path / "images", 6)
    noisy = np.random.default_rng(0).normal(discs(5)[0], 25).clip(0, 255)
    tifffile.imwrite(images / "cell5.tif", noisy.astype(np.uint8))

    def refusing(job):
        if job.name == "cell5":
            raise SegscopeError("It is too noisy.")
        return segment_input(job)

    monkeypatch.setattr("napari_segscope.study.batch.job.segment_input", refusing)
    summary = Batch(io.Recipe("threshold"), images, tmp_path / "out").run()
    assert summary.ranking()["input"][0] == "cell5"
    row = summary.subjects.set_index("input").loc["cell5"]
    assert (row["status"], row["why"]) == ("failed", "high noise")


def test_a_fissure_is_no_uneven_slice_but_a_dim_or_lost_slice_beside_it_is():
    brain = samples.brain_phantom().image

    def dip(image):
        return image_quality(io.Scan.placed(image, np.eye(4)))["slice_dip_percent"]

    assert dip(brain) < 3
    assert dip(damage.with_dim_slice(brain, 0.7, axis=0)) == pytest.approx(30, abs=6)
    assert dip(damage.with_dim_slice(brain, 0, axis=1)) == 100


@pytest.mark.parametrize("shape", [(90, 70), (20, 30, 25)])
def test_noise_is_found_in_a_sloping_image_of_either_dimension(shape):
    rng = np.random.default_rng(1)
    clean = 100.0 * (np.indices(shape)[0] > 4) + 0.5 * np.indices(shape)[-1]
    image = np.asfortranarray(clean + rng.normal(0, 3, shape))
    figures = image_quality(io.Scan.picture(image, (1,) * len(shape)))
    assert figures["noise"] == pytest.approx(3, rel=0.1)
