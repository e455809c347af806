"""The reasoning and the search, which need no window."""

import itertools

import numpy as np
import pytest
from napari.layers import Image
from skimage import data

from napari_segscope import catalog, samples
from napari_segscope.core.kinds import LABEL_KINDS, Kind
from napari_segscope.widgets.sample_data import sample_layers
from napari_segscope.widgets.start.finding import find
from napari_segscope.widgets.start.looking import picture_of
from napari_segscope.widgets.start.offers import Do, Picture, Situation, offers, onward
from napari_segscope.widgets.start.words import WORDS


def test_every_situation_has_a_few_different_offers_of_real_rows():
    flags = itertools.product([False, True], repeat=5)
    for picture, labels, (a, b, c, d, e) in itertools.product(Picture, [None, *LABEL_KINDS], flags):
        now = Situation(
            picture,
            "study" * a,
            b,
            lacks_size=c,
            labels=labels,
            made_by="kmeans" * c,
            has_reference=d,
            n_batched=3 * e,
        )
        found = offers(now)
        assert 2 <= len({each.title for each in found}) == len(found) <= 5
        assert all(catalog.entry(each.row) for each in found if each.row)


@pytest.mark.parametrize(
    ("now", "do", "row"),
    [
        (Situation(Picture.HEAD), Do.OPEN, "tissue"),
        (Situation(Picture.FLAIR), Do.OPEN, "lesions"),
        (Situation(Picture.HEAD, labels=Kind.MASK, is_finding=True), Do.OPEN, "refine"),
        (Situation(Picture.STAINED), Do.OPEN, "nuclei"),
        (Situation(Picture.HEAD, labels=Kind.MASK), Do.OPEN, "tissue"),
        (
            Situation(
                Picture.STAINED, "a", True, lacks_size=True, labels=Kind.OBJECTS, made_by="objects"
            ),
            Do.BATCH,
            "",
        ),
        (Situation(Picture.GREY, "a", labels=Kind.CLASSES, n_taught=1), Do.TEACH_NEXT, ""),
        (Situation(Picture.GREY, "a", labels=Kind.CLASSES, n_taught=2), Do.BATCH_MODEL, ""),
        (Situation(Picture.STAINED, is_large=True), Do.DRAW_REGION, ""),
        (Situation(Picture.STAINED, has_regions=True), Do.IN_REGION, "nuclei"),
        (Situation(Picture.GREY, n_batched=4, is_on_study=True), Do.REVIEW, ""),
        (Situation(is_reviewing=True, is_reviewed=True), Do.TABLE, ""),
    ],
)
def test_the_likeliest_step(now, do, row):
    assert (offers(now)[0].do, offers(now)[0].row) == (do, row)


def test_any_head_is_offered_lesions():
    assert "lesions" in [each.row for each in offers(Situation(Picture.HEAD, "a folder"))]


def test_an_outline_leads_through_measure_to_save():
    now = Situation(Picture.VOLUME, labels=Kind.CLASSES, is_drawn=True)
    firsts = [onward(now, step)[0].brief for step in ("annotate", "refine", "measure")]
    assert firsts == ["Measure", "Measure", "Save…"]


def test_no_way_on_drops_a_size_that_is_only_typed():
    assert onward(Situation(Picture.VOLUME, lacks_size=True), "pixel_size") == []
    assert onward(Situation(Picture.VOLUME), "pixel_size")[0].brief == "Outline"


@pytest.mark.parametrize("kind", LABEL_KINDS)
def test_any_labels_can_be_saved_from_annotate(kind):
    ways = onward(Situation(Picture.HEAD, "a", labels=kind, has_reference=True), "annotate")
    assert Do.SAVE in [each.do for each in ways[:3]]


def test_what_a_picture_is():
    (head, options, _), _ = sample_layers(samples.head_phantom(), "head")
    assert picture_of(Image(head, **options)) is Picture.HEAD
    assert picture_of(Image(head, **options | {"name": "sub-1_FLAIR"})) is Picture.FLAIR
    assert picture_of(Image(head)) is Picture.VOLUME
    assert picture_of(Image(head, scale=(2, 0.3, 0.3), units="um")) is Picture.STACK
    nuclei = samples.nuclei_phantom()
    assert picture_of(Image(nuclei.image)) is Picture.FLUORESCENT
    stained = np.where(nuclei.truth[..., None] > 0, (90, 50, 140), (235, 220, 230))
    assert picture_of(Image(stained.astype(np.uint8), rgb=True)) is Picture.STAINED
    brown = np.where(nuclei.truth[..., None] > 0, (110, 70, 40), (225, 225, 235))
    assert picture_of(Image(brown.astype(np.uint8), rgb=True)) is Picture.STAINED
    assert picture_of(Image(data.coffee())) is Picture.PHOTOGRAPH
    assert picture_of(Image(data.camera())) is Picture.GREY
    assert picture_of(Image(np.full((9, 9), np.nan))) is Picture.GREY


@pytest.mark.parametrize(
    ("text", "title"),
    [
        ("skull stripping", "Brain mask"),
        ("OTSU", "Threshold"),
        ("treshold", "Threshold"),
        ("watershed", "Find objects"),
        ("volume", "Brain tissue"),
        ("tumor", "Outline a structure"),
        ("MS", "Brain lesions"),
        ("WMH", "Brain lesions"),
        ("white matter hyperintensities", "Brain lesions"),
        ("plaques", "Brain lesions"),
        ("lesion load", "Brain lesions"),
        ("white matter", "Brain tissue"),
        ("fil hol", "Fill holes"),
        ("how do I count cells?", "Find nuclei"),
    ],
)
def test_the_search_knows_what_people_say(text, title):
    assert find(text)[0].title == title


def test_each_function_is_found_first_by_its_title_and_by_its_name():
    for each in catalog.FUNCTIONS:
        assert find(each.title)[0].title == find(each.name)[0].title == each.title
    rows = {each.name for each in (*catalog.ENTRIES, *catalog.FUNCTIONS)}
    viewing = {"window", "comparison", "curves", "snapshot"}
    assert WORDS.keys() - rows == {"outline", "save", "region", "draw_region", *viewing}
    assert find("zzzz") == []
