"""Small scans of known geometry, written with the formats' own libraries."""

import nibabel as nib
import numpy as np
from pydicom import Dataset
from pydicom.dataset import FileMetaDataset
from pydicom.uid import ExplicitVRLittleEndian, MRImageStorage, generate_uid
from scipy.spatial.transform import Rotation

SHAPE = (9, 11, 7)
RAS = nib.affines.from_matvec(np.diag([1.0, 1.5, 2.0]), [-4, -20, 7])
LPS = np.diag([-1.0, -1, 1, 1]) @ RAS
OBLIQUE = nib.affines.from_matvec(Rotation.from_rotvec([0.2, -0.1, 0.3]).as_matrix()) @ LPS
SAGITTAL = OBLIQUE[:, [1, 2, 0, 3]]
SHEARED = RAS + nib.affines.from_matvec([[0, 0, 0], [0, 0, 0.6], [0, 0, 0]]) - np.diag([0, 0, 0, 1])
AFFINES = {"RAS": RAS, "LPS": LPS, "oblique": OBLIQUE, "sagittal": SAGITTAL, "sheared": SHEARED}

PERSONAL = {"PatientName": "Doe^Jane", "PatientID": "ZX-48151", "StudyDate": "20190417"}


def voxels(shape=SHAPE):
    """Each voxel has a value of its own."""
    return np.random.default_rng(0).permutation(np.prod(shape)).reshape(shape).astype(np.int16)


def nifti(path, affine=RAS, data=None):
    nib.save(nib.Nifti1Image(voxels() if data is None else data, affine), path)
    return path


def reoriented(source, path, codes):
    image = nib.load(source)
    turn = nib.orientations.ornt_transform(
        nib.io_orientation(image.affine), nib.orientations.axcodes2ornt(codes)
    )
    nib.save(image.as_reoriented(turn), path)
    return path


def dicom(path, pixels, **fields):
    dataset = Dataset()
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    dataset.SOPClassUID, dataset.SeriesInstanceUID = MRImageStorage, "1.2.3"
    dataset.set_pixel_data(pixels, fields.pop("PhotometricInterpretation", "MONOCHROME2"), 12)
    dataset.update(PERSONAL | fields)
    dataset.save_as(path, enforce_file_format=True)
    return path


def series(folder, data=None, heights=None, number=3, suffix=".dcm", **fields):
    """Axial slices 2 mm apart, whose file names and instance numbers are out of order."""
    data = voxels() if data is None else data
    folder.mkdir(parents=True, exist_ok=True)
    heights = 2.0 * np.arange(len(data)) if heights is None else heights
    shuffled = np.random.default_rng(1).permutation(len(data)).tolist()
    shared = {
        "SeriesInstanceUID": generate_uid(),
        "SeriesNumber": number,
        "ImageOrientationPatient": [1, 0, 0, 0, 1, 0],
        "PixelSpacing": [0.5, 0.75],
    }
    return [
        dicom(
            folder / f"IM{number}{index:03}{suffix}",
            pixels,
            **shared | {"InstanceNumber": index, "ImagePositionPatient": [-3, 5, height]} | fields,
        )
        for pixels, height, index in zip(data, heights, shuffled, strict=False)
    ]


def cut(path, share=0.7):
    content = path.read_bytes()
    path.write_bytes(content[: int(len(content) * share)])
    return path
