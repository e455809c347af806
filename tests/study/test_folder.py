import numpy as np
import tifffile

from napari_segscope.study.folder import folder_beside, images_in


def test_labels_beside_their_images_are_passed_over_and_other_contrasts_are_not(tmp_path):
    image = np.random.default_rng(0).integers(0, 900, (40, 40), np.uint16)
    labels = (np.indices(image.shape)[0] // 10 * 47).astype(np.uint16)
    for name in ("s10", "s2"):
        for ending, data in (("", image), ("_t2", image), ("_seg", labels), ("_muse", labels)):
            tifffile.imwrite(tmp_path / f"{name}{ending}.tif", data)
    (tmp_path / "deeper").mkdir()
    tifffile.imwrite(tmp_path / "deeper/s3.tif", image)
    names = [each.name for each in images_in(tmp_path, at_any_depth=False)]
    assert names == ["s2", "s2_t2", "s10", "s10_t2"]
    assert len(images_in(tmp_path, at_any_depth=True)) == 5


def test_results_go_beside_their_inputs(tmp_path):
    assert folder_beside(tmp_path / "scans", "tissue") == tmp_path / "scans_tissue"
