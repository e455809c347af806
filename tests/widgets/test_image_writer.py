import nibabel
import numpy as np
from napari.layers import Image

from napari_segscope import io
from napari_segscope.widgets.adapters.scan_layers import layer_data
from napari_segscope.widgets.writers import write_image_layer

AFFINE = np.array([[0, -1.5, 0.2, 40], [-2, 0, 0, 30], [0, 0.3, 1, -9], [0, 0, 0, 1]])


def test_an_oblique_scans_layer_is_saved_voxel_for_voxel(tmp_path):
    voxels = np.random.default_rng(0).random((10, 12, 14), np.float32)
    data, options, _ = layer_data(io.Scan.placed(voxels, AFFINE))
    [path] = write_image_layer(
        str(tmp_path / "field"), *Image(data, **options).as_layer_data_tuple()[:2]
    )
    saved = nibabel.load(path)
    assert path.endswith("field.nii.gz")
    np.testing.assert_array_equal(saved.dataobj, voxels)
    np.testing.assert_allclose(saved.affine, AFFINE, atol=1e-6)
