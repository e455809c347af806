"""The reasoning and the search, which need no window."""

import itertools

import numpy as np
import pytest
from napari.layers import Image, Labels
from skimage import data

from napari_segscope import catalog, samples
from napari_segscope.core.kinds import LABEL_KINDS, Kind
from napari_segscope.widgets.sample_data import sample_layers
from napari_segscope.widgets.start.keywords import KEYWORDS
from napari_segscope.widgets.start.offers import (
    Action,
    ImageType,
    ViewerState,
    follow_up_offers,
    offers,
)
from napari_segscope.widgets.start.search_index import find
from napari_segscope.widgets.start.viewer_state import (
    FocusedLayers,
    describe_layers,
    guess_image_type,
)


def test_every_situation_has_a_few_different_offers_of_real_rows():
    flags = itertools.product([False, True], repeat=5)
    for picture, labels, (a, b, c, d, e) in itertools.product(
        ImageType, [None, *LABEL_KINDS], flags
    ):
        now = ViewerState(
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
        assert all(catalog.entry(each.entry_name) for each in found if each.entry_name)


@pytest.mark.parametrize(
    ("now", "do", "row"),
    [
        (ViewerState(ImageType.HEAD), Action.OPEN, "tissue"),
        (ViewerState(ImageType.FLAIR), Action.OPEN, "lesions"),
        (
            ViewerState(ImageType.HEAD, labels=Kind.MASK, is_brain_structure=True),
            Action.OPEN,
            "refine",
        ),
        (ViewerState(ImageType.STAINED), Action.OPEN, "nuclei"),
        (ViewerState(ImageType.HEAD, labels=Kind.MASK), Action.OPEN, "tissue"),
        (
            ViewerState(
                ImageType.STAINED,
                "a",
                True,
                lacks_size=True,
                labels=Kind.OBJECTS,
                made_by="objects",
            ),
            Action.BATCH,
            "",
        ),
        (
            ViewerState(ImageType.GREY, "a", labels=Kind.CLASSES, n_training_images=1),
            Action.TEACH_NEXT,
            "",
        ),
        (
            ViewerState(ImageType.GREY, "a", labels=Kind.CLASSES, n_training_images=2),
            Action.BATCH_MODEL,
            "",
        ),
        (ViewerState(ImageType.STAINED, is_large=True), Action.DRAW_REGION, ""),
        (ViewerState(ImageType.STAINED, has_regions=True), Action.IN_REGION, "nuclei"),
        (ViewerState(ImageType.GREY, n_batched=4, is_on_study=True), Action.REVIEW, ""),
        (ViewerState(is_reviewing=True, is_reviewed=True), Action.TABLE, ""),
    ],
)
def test_the_likeliest_step(now, do, row):
    assert (offers(now)[0].action, offers(now)[0].entry_name) == (do, row)


def test_a_review_offers_its_table_after_a_batch_on_another_folder():
    now = ViewerState(ImageType.STAINED, n_batched=3, is_reviewing=True)
    assert [each.short_title for each in follow_up_offers(now, "review")] == ["Table", "Export"]
    assert [each.action for each in follow_up_offers(now, "batch")] == [Action.REVIEW]


EOSIN = 225, 140, 200
HAEMATOXYLIN = 170, 180, 215
BROWN = 140, 90, 50


def section(colour, side):
    pixels = np.full((side, side, 3), 240, np.uint8)
    pixels[: side // 2] = colour
    return pixels


def test_a_slide_that_fits_in_memory_is_offered_regions():
    def actions(side):
        state = describe_layers(FocusedLayers(Image(section(EOSIN, side))))
        return [each.action for each in offers(state)]

    assert Action.DRAW_REGION in actions(1500)
    assert Action.DRAW_REGION not in actions(500)


@pytest.mark.parametrize(("colour", "is_dab"), [(HAEMATOXYLIN, True), (EOSIN, False)])
def test_a_speck_of_brown_is_dab_only_without_eosin(colour, is_dab):
    pixels = section(colour, 100)
    pixels[:7, :7] = BROWN
    focus = FocusedLayers(Image(pixels), Labels(np.ones((100, 100), np.uint8)))
    state = describe_layers(focus)
    assert state.image_type is ImageType.STAINED
    assert state.has_brown is is_dab


def test_any_head_is_offered_lesions():
    assert "lesions" in [
        each.entry_name for each in offers(ViewerState(ImageType.HEAD, "a folder"))
    ]


def test_an_outline_leads_through_measure_to_save():
    now = ViewerState(ImageType.VOLUME, labels=Kind.CLASSES, is_from_annotate=True)
    firsts = [
        follow_up_offers(now, step)[0].short_title for step in ("annotate", "refine", "measure")
    ]
    assert firsts == ["Measure", "Measure", "Save…"]


def test_no_way_on_drops_a_size_that_is_only_typed():
    assert follow_up_offers(ViewerState(ImageType.VOLUME, lacks_size=True), "pixel_size") == []
    assert follow_up_offers(ViewerState(ImageType.VOLUME), "pixel_size")[0].short_title == "Outline"


@pytest.mark.parametrize("kind", LABEL_KINDS)
def test_any_labels_can_be_saved_from_annotate(kind):
    ways = follow_up_offers(
        ViewerState(ImageType.HEAD, "a", labels=kind, has_reference=True), "annotate"
    )
    assert Action.SAVE in [each.action for each in ways[:3]]


def test_what_a_picture_is():
    (head, options, _), _ = sample_layers(samples.head_phantom(), "head")
    assert guess_image_type(Image(head, **options)) is ImageType.HEAD
    assert guess_image_type(Image(head, **options | {"name": "sub-1_FLAIR"})) is ImageType.FLAIR
    assert guess_image_type(Image(head)) is ImageType.VOLUME
    assert guess_image_type(Image(head, scale=(2, 0.3, 0.3), units="um")) is ImageType.STACK
    nuclei = samples.nuclei_phantom()
    assert guess_image_type(Image(nuclei.image)) is ImageType.FLUORESCENT
    stained = np.where(nuclei.truth[..., None] > 0, (90, 50, 140), (235, 220, 230))
    assert guess_image_type(Image(stained.astype(np.uint8), rgb=True)) is ImageType.STAINED
    brown = np.where(nuclei.truth[..., None] > 0, (110, 70, 40), (225, 225, 235))
    assert guess_image_type(Image(brown.astype(np.uint8), rgb=True)) is ImageType.STAINED
    assert guess_image_type(Image(data.coffee())) is ImageType.PHOTOGRAPH
    assert guess_image_type(Image(data.camera())) is ImageType.GREY
    assert guess_image_type(Image(np.full((9, 9), np.nan))) is ImageType.GREY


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
    assert KEYWORDS.keys() - rows == {"outline", "save", "region", "draw_region", *viewing}
    assert find("zzzz") == []
