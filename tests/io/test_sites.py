import numpy as np
import pytest
import tifffile
from PIL import Image

from napari_segscope import SegscopeError, io, samples
from napari_segscope.core.notes import noting
from napari_segscope.io.site_questions import AmbiguousChannelsError
from napari_segscope.io.sites import joined_sites, site_around
from tests.channels import field, write_sites

UUID = "0A1B2C3D-0A1B-0A1B-0A1B-0A1B2C3D4E5"


def listed(folder, join=None):
    return joined_sites(io.find_scans(folder), join)


def write_unrelated(folder, names):
    for seed, name in enumerate(names):
        tifffile.imwrite(folder / f"{name}.tif", samples.nuclei_phantom(seed).image)


@pytest.mark.parametrize(
    ("pattern", "words", "name"),
    [
        ("A01_s{site}_{channel}.tif", ("w1", "w2", "w3"), "A01_s1"),
        ("exp_{channel}_s{site}.TIF", ("w1DAPI", "w2FITC"), "exp_s1"),
        ("Series00{site}_{channel}.tif", ("ch00", "ch01"), "Series001"),
        ("r01c0{site}f01p01-{channel}sk1fk1fl1.tiff", ("ch1", "ch2"), "r01c01f01p01_sk1fk1fl1"),
        ("well{site}_{channel}.tif", ("c1", "c2", "c3"), "well1"),
        ("xy{site}{channel}.tif", ("c1", "c2"), "xy1"),
        ("{channel}-image{site}.tif", ("C1", "C2"), "image1"),
        ("plate_A01f0{site}{channel}.tif", ("d0", "d1", "d2"), "plate_A01f01"),
        ("slide{site}-{channel}.tif", ("DAPI", "GFP"), "slide1"),
        ("{channel} {site}.tif", ("Hoechst", "Lamin"), "1"),
        ("pos{site}_{channel}.tif", ("D", "F", "R"), "pos1"),
        ("2hr{channel}{site}.tif", ("hoe", "h2ax"), "2hr_1"),
    ],
)
def test_the_files_of_a_site_are_one_source(tmp_path, pattern, words, name):
    with noting() as notes:
        first, _ = listed(write_sites(tmp_path, pattern, words))
    scan = first.read()
    assert (scan.name, scan.channel_names) == (name, words)
    np.testing.assert_array_equal(scan.data, field(1)[: len(words)])
    assert notes == [
        f"Took {2 * len(words)} files as 2 images with the channels {', '.join(words)}."
    ]
    assert site_around(first.files[-1]).files == first.files
    assert len(listed(tmp_path, join=False)) == 2 * len(words)


@pytest.mark.parametrize(
    "names",
    [[f"B02_s1_w{n}{UUID}{n}" for n in (1, 2)], [f"B02_F001L01A0{n}Z01C0{n}" for n in (1, 2)]],
)
def test_names_that_differ_in_more_than_the_channel(tmp_path, names):
    write_unrelated(tmp_path, names)
    (site,) = listed(tmp_path)
    assert site.read().n_channels == 2


@pytest.mark.parametrize(
    "names",
    [
        ("img_1", "img_2"),
        ("patient_A", "patient_B"),
        ("eye_L", "eye_R"),
        ("movie_t1", "movie_t2"),
        ("r01c01", "r01c02"),
        ("plate_C01", "plate_C02"),
        ("control_DAPI", "treated_DAPI"),
        ("shoe1", "stone1"),
        ("mouse_GFP", "mouse_control"),
    ],
)
def test_ordinary_images_stay_apart(tmp_path, names):
    write_unrelated(tmp_path, names)
    assert len(listed(tmp_path)) == 2


@pytest.mark.parametrize("words", [("1", "2"), ("t1", "t2"), ("z01", "z02"), ("before", "after")])
def test_time_points_and_planes_of_one_field_stay_apart(tmp_path, words):
    assert len(listed(write_sites(tmp_path, names=words))) == 4


@pytest.mark.parametrize("words", [("d0", "d1"), ("A", "B"), ("w1", "w4"), ("C1", "C2")])
def test_it_asks_where_names_allow_both_and_keeps_the_answer(tmp_path, words):
    write_sites(tmp_path, names=words)
    assert [len(listed(tmp_path, join)) for join in (True, False)] == [2, 4]
    with pytest.raises(
        AmbiguousChannelsError, match=f"site1_{words[0]}.tif and .* --join-channels"
    ) as caught:
        listed(tmp_path)
    caught.value.answer(True)
    assert len(listed(tmp_path)) == 2


def test_it_asks_where_likely_names_show_different_fields(tmp_path):
    write_unrelated(tmp_path, ["mouse_c1", "mouse_c2"])
    with pytest.raises(AmbiguousChannelsError):
        listed(tmp_path)


def test_labels_and_overlays_are_no_channels(tmp_path):
    write_sites(tmp_path, names=("DAPI", "GFP", "merge"), n_sites=1)
    tifffile.imwrite(tmp_path / "site1_mask.tif", (field()[0] > 400).astype(np.uint8))
    assert sorted(len(each.files) for each in listed(tmp_path)) == [1, 1, 2]


def test_channels_in_pure_colours_are_read_as_grey(tmp_path):
    planes = (field()[:2] // 5).astype(np.uint8)
    for name, plane, colour in zip(("ch00", "ch01"), planes, ([0, 0, 1], [1, 0, 1]), strict=True):
        Image.fromarray(plane[..., None] * np.uint8(colour)).save(tmp_path / f"a_{name}.png")
    np.testing.assert_array_equal(listed(tmp_path)[0].read().data, planes)


def test_a_site_with_a_misfit_fails_by_itself(tmp_path):
    write_sites(tmp_path)
    tifffile.imwrite(tmp_path / "site1_FISH.tif", field()[2, :50])
    misfit, sound = listed(tmp_path)
    assert sound.read().n_channels == 3
    with pytest.raises(SegscopeError, match=r"site1_FISH\.tif is 50"):
        misfit.read()
