from pathlib import Path

import pytest

from napari_segscope.io.file_source import FileSource
from napari_segscope.study.batch import pairing as module
from napari_segscope.study.batch.pairing import pair


def sources(names):
    paths = [Path("/study", name) for name in names.split()]
    return [FileSource(path.name.partition(".")[0], path, (path,)) for path in paths]


@pytest.mark.parametrize(
    ("inputs", "masks", "expected"),
    [
        ("image1.png image10.png", "mask10.png mask1.png", [1, 0]),
        ("01/t1.nii 02/t1.nii", "01/t1_mask.nii 03/t1_mask.nii", [0, "ambiguous"]),
        ("01/a.nii 02/b.nii", "01/mask.nii 03/mask.nii", [0, "No mask"]),
        ("i/01/t1.nii i/02/t1.nii", "m/02/mask.nii m/01/mask.nii", [1, 0]),
        ("01/t1.nii 02/t1.nii", "m/02_mask.nii m/01.nii", [1, 0]),
        ("1/2/t1.nii 2/1/t1.nii", "m/2/1/t1.nii m/1/2/t1.nii", [1, 0]),
        ("a/x/t1.nii a/y/t1.nii b/x/t1.nii", "m/a.nii m/b.nii", ["ambiguous", "ambiguous", 1]),
        ("i/01/t1.nii", "m/02/t1.nii m/01/t1.nii", [1]),
        ("i/s1.png i/s10.png", "m/s10.png m/s1.png", [1, 0]),
        ("S1.nii S2.nii", "s2_mask.nii mask-s1.nii", [1, 0]),
        ("sub-01_T1w.nii sub-02_T1w.nii", "sub-02_desc-brain_mask.nii sub-01_mask.nii", [1, 0]),
        ("01/t1.nii 02/t1.nii", "02/mask.nii 01/mask.nii", [1, 0]),
        ("i/01/t1.nii i/02/t1.nii", "m/02/t1.nii m/01/t1.nii", [1, 0]),
        ("01/t1.nii 02/t1.nii", "01/t1_mask.nii", [0, "No mask"]),
        ("01/t1.nii 02/t1.nii", "01/mask.nii", [0, "No mask"]),
        ("cell_1_2.png cell_3.png", "cell_1_mask.png cell_3_mask.png", ["No mask", 1]),
        ("i/c_001_0000.nii i/c_002_0000.nii", "l/c_002.nii l/c_001.nii", [1, 0]),
        ("i/la_3_0000.png i/la_3_0001.png", "l/la_3.png", [0, 0]),
        ("cell_1_0002.png cell_3.png", "cell_1_mask.png cell_3_mask.png", ["No mask", 1]),
        ("a.png a_flipped.png", "a_mask.png", [0, "No mask"]),
        ("a.png b.png", "a_mask.png a_labels.png b.tif", ["ambiguous", 2]),
        ("01/t1.nii 02/t1.nii", "m/t1.nii", ["ambiguous", "ambiguous"]),
    ],
)
def test_pairing_by_name(inputs, masks, expected):
    companions = sources(masks)
    for found, wanted in zip(pair(sources(inputs), companions, "mask"), expected, strict=True):
        assert wanted in str(found) if isinstance(wanted, str) else found == companions[wanted]


def test_contrasts_pair_by_what_is_left_of_their_names():
    t2 = sources("s2_T2w.nii s1_T2w.nii")
    assert pair(sources("s1_T1w.nii s2_T1w.nii"), t2, "channel") == t2[::-1]


@pytest.mark.parametrize("mask", ["{}/mask.nii", "m/{}/t1.nii", "m/{}_mask.nii"])
def test_the_work_follows_the_number_of_files(mask, monkeypatch):
    looks, folders = [], module._folders
    monkeypatch.setattr(module, "_folders", lambda each: looks.append(each) or folders(each))
    masks = sources(" ".join(map(mask.format, range(300))))
    assert pair(sources(" ".join(f"{n}/t1.nii" for n in range(300))), masks, "mask") == masks
    assert len(looks) < 300 * 20


def test_the_further_channels_of_nnunet():
    second = sources("c_002_0001.nii c_001_0001.nii")
    assert pair(sources("c_001_0000.nii c_002_0000.nii"), second, "channel") == second[::-1]
