"""Do the main job with an installed package, from the current folder and the command line."""

import subprocess
import sys
from pathlib import Path

import nibabel
import npe2
import numpy as np
from pydicom.data import get_testdata_file

import napari_segscope
from napari_segscope import io, metrics, samples, segment

assert "site-packages" in napari_segscope.__file__, "this is the checkout, not the wheel"
assert npe2.PluginManifest.from_distribution("napari-segscope").contributions.widgets

phantom = samples.head_phantom(2)  # which needs the atlas, as the segmentation does
nibabel.save(nibabel.Nifti1Image(phantom.image, phantom.affine), "scan.nii.gz")
segscope = Path(sys.executable).with_name("segscope")
command = ["segment", "tissue", "scan.nii.gz", "--out", "out"]
subprocess.run([segscope, *command], check=True)

saved = nibabel.load("out/scan_labels.nii.gz")
assert np.allclose(saved.affine, phantom.affine)
scores = metrics.dice(np.asarray(saved.dataobj), phantom.truth)
assert min(scores.values()) > 0.85, scores
assert Path("out/segscope_report.html").exists()
print("The installed package segments the phantom:", scores)

field = samples.nuclei_phantom()
found = segment.nuclei(field.image)
assert metrics.object_f1(found, field.truth) > 0.95, found.summary
print("Its network runs:", found.summary)

io.write_labels("nuclei.ome.zarr", found.labels)
assert np.array_equal(io.read("nuclei.ome.zarr").data, found.labels)
liver = io.read(get_testdata_file("liver_1frame.dcm", download=False))
assert liver.classes[1].name == "Liver"
assert io.read(get_testdata_file("MR_small_jpeg_ls_lossless.dcm", download=False)).data.any()
print("It reads OME-Zarr, DICOM SEG and JPEG-LS without the libraries that only the tests use.")
