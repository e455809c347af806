"""Decides which next steps Start offers, from a description of what is open.

An offer is one suggested next step, which Start shows as a button. A follow-up is an offer that is
shown below an open tool. A job is a whole task, and is shown while nothing is open. A study is a
folder of images that is processed by a batch or is under review.

This module imports neither napari nor Qt.
"""

from dataclasses import dataclass, replace
from enum import Enum, auto

from napari_segscope import catalog
from napari_segscope.core.kinds import Kind

METHOD_NAMES = {each.name for each in catalog.LABELLING}
# Start's home page shows at most this many offers.
_MAX_OFFERS = 5
# The row below an open step shows at most this many offers.
_MAX_FOLLOW_UPS = 3


class ImageType(Enum):
    """The type of an image, as guessed from its size and colours."""

    HEAD = auto()
    # This is a head scan whose name says that it is a FLAIR.
    FLAIR = auto()
    VOLUME = auto()
    # This is a volume from a microscope.
    STACK = auto()
    STAINED = auto()
    FLUORESCENT = auto()
    PHOTOGRAPH = auto()
    GREY = auto()


class Action(Enum):
    """What happens when the user takes an offer."""

    # Open the offer's widget on the focused layers.
    OPEN = auto()
    # Open Batch on the folder, with the offer's method or else the steps that made the labels.
    BATCH = auto()
    # Open Batch on the folder, with the classifier that was trained in Annotate.
    BATCH_MODEL = auto()
    # Open the next image of the folder, to scribble on it too.
    TEACH_NEXT = auto()
    SAVE_MODEL = auto()
    SAVE = auto()
    REVIEW = auto()
    # Open Review on the folder, to label some images for training the network.
    LABEL_FOLDER = auto()
    REPORT = auto()
    TABLE = auto()
    EXPORT = auto()
    DRAW_REGION = auto()
    # Work on the drawn regions or else on what is in view, in the offer's widget if it has one.
    IN_REGION = auto()
    # Open the offer's method on the whole of a large image.
    ON_WHOLE = auto()
    # Apply the classifier that was trained on a region to the whole image.
    MODEL_ON_WHOLE = auto()
    # Copy a region's corrections into the labels of the whole image.
    PUT_BACK = auto()


@dataclass(frozen=True)
class Offer:
    """One step that the user can take next."""

    title: str
    detail: str
    # This is the catalog's name of the widget to open or, for a batch, of the method to run.
    entry_name: str = ""
    action: Action = Action.OPEN
    # This is the name of the tool to activate in the widget.
    tool: str = ""
    # This is the button text below an open step. An offer without one is not shown there.
    short_title: str = ""
    # If this is true, the focused labels become the widget's mask.
    uses_mask: bool = False


@dataclass(frozen=True)
class ViewerState:
    """The facts about the open layers, batch and review that decide the next step."""

    image_type: ImageType | None = None
    # This is the name of the image's folder, or "" if the folder holds no other image.
    folder: str = ""
    # The user opened the whole folder, and not a single file.
    is_study: bool = False
    # The image is so large, like a whole slide, that it is worked on one region at a time.
    is_large: bool = False
    # Regions are drawn on the image.
    has_regions: bool = False
    # The image is a region of a large image.
    is_region: bool = False
    # The labels are a region's copy of the labels of a large image.
    is_region_copy: bool = False
    # The image has no physical pixel size.
    lacks_size: bool = False
    # This is the kind of the labels, or None if the image has none.
    labels: Kind | None = None
    # This is the name of the main method that made the labels.
    made_by: str = ""
    # The labels were made together with others, as cells are with their nuclei and spots.
    has_sibling_results: bool = False
    # The image is a tissue section with a brown immunostain (DAB).
    has_brown: bool = False
    # The objects are already classified as positive or negative for that stain.
    is_scored: bool = False
    # The labels were made in Annotate.
    is_from_annotate: bool = False
    # The labels mark something inside the brain, such as lesions, so they are not a brain mask.
    is_brain_structure: bool = False
    # There are scribbles, but no labels yet.
    has_scribbles: bool = False
    # If the labels come from scribbles, this many open images have scribbles.
    n_training_images: int = 0
    has_reference: bool = False
    # A finished batch has this many results that are not under review yet.
    n_batched: int = 0
    is_reviewing: bool = False
    # Every image of the review has a verdict.
    is_reviewed: bool = False
    # The user last worked on the batch or the review, and not on other layers.
    is_on_study: bool = False
    # Other channels of the image are open.
    has_channels: bool = False
    is_colour: bool = False
    # The image has so many pixels that a region of it is worked on faster.
    is_worth_cropping: bool = False


@dataclass(frozen=True)
class Job:
    """A complete task that Start offers while nothing is open. `first` is its first step."""

    title: str
    detail: str
    first: Offer
    asks_for_folder: bool = True


TISSUE = Offer("Brain tissue and volumes", "CSF, grey and white matter, in mL.", "tissue")
STRUCTURES = Offer("Brain structures", "Hippocampus, ventricles and others.", "structures")
LESIONS = Offer("Brain lesions", "On a FLAIR: their count, load and locations.", "lesions")
NUCLEI = Offer("Find nuclei", "In any stain, each numbered and measured.", "nuclei")
OBJECTS = Offer("Find other objects", "Particles, spots or defects.", "objects")
CELLS = Offer("Find cells from their walls", "For stained walls or membranes.", "cells")
CELL_TABLE = Offer(
    "Measure cells and count spots",
    "Nuclei, cell bodies and foci from their channels.",
    "cells_and_spots",
)
REGIONS = Offer("Split into regions", "By colour, in a photograph or a noisy image.", "region_fcm")
COMPARE = Offer("Compare methods", "Try several, and see which does best.", "compare")
OUTLINE = Offer(
    "Outline a structure", "A stroke in a tumour and a ring around it.", "annotate", tool="Outline"
)
TEACH = Offer(
    catalog.TRAIN.title, "A few strokes in each class label the rest.", "annotate", tool="Scribble"
)
DRAW = replace(OUTLINE, title="Go on outlining", short_title="Outline")
SCRIBBLE = replace(TEACH, title="Go on scribbling", detail="Draw where the labels are wrong.")
CORRECT = Offer(
    "Correct by hand", "Add, delete, split, join and paint.", "annotate", short_title="Correct"
)
FILL = Offer(
    "Paint with superpixels", "A click fills one.", "annotate", tool="Fill", short_title="Paint"
)
REFINE = Offer("Refine", "Smooth, fill holes, drop small pieces.", "refine", short_title="Refine")
MEASURE = Offer(
    "Measure", "A table of size, shape and intensity.", "measure", short_title="Measure"
)
SCORE_STAIN = Offer(
    "Count the brown nuclei",
    "Percent positive and H-score, as for Ki-67.",
    "measure",
    tool="Stain",
    short_title="Count brown",
)
CLASSIFY = Offer(
    "Sort the objects into classes", "Click a few of each class.", "annotate", tool="Classify"
)
SIZE = Offer("Set the pixel size", "Its file has none.", "pixel_size", short_title="Pixel size")
SCORE = Offer(
    "Score against the reference", "Dice and the others.", "evaluate", short_title="Score"
)
SAVE = Offer(
    "Save the labels…", "On the grid of their image.", action=Action.SAVE, short_title="Save…"
)
TEACH_NEXT = Offer(
    "Teach on another image",
    "The next of its folder. The model learns from both.",
    action=Action.TEACH_NEXT,
    short_title="Next image",
)
SAVE_MODEL = Offer(
    "Save the model…", "For another day.", action=Action.SAVE_MODEL, short_title="Save model…"
)
REPORT = Offer("Open the report", "A page of thumbnails.", action=Action.REPORT)
RESUME = Offer(
    "Go on reviewing", "Correct, then accept, flag or reject.", "review", short_title="Review"
)
TABLE = Offer(
    "See the table",
    "One row per image, with its verdict.",
    action=Action.TABLE,
    short_title="Table",
)
EXPORT = Offer(
    "Export the set", "Images with their labels.", action=Action.EXPORT, short_title="Export"
)
DRAW_REGION = Offer(
    "Draw a region", "Drag a rectangle. Only that is read and worked on.", action=Action.DRAW_REGION
)
ANOTHER_REGION = replace(DRAW_REGION, title="Draw another region")
REGION = Offer(
    "Work on a region",
    "The drawn one or what is in view, with every tool.",
    action=Action.IN_REGION,
)
PUT_BACK = Offer(
    "Put the corrections back",
    "Into the labels of all of it.",
    action=Action.PUT_BACK,
    short_title="Put back",
)
ALL_NUCLEI = Offer(
    "Find nuclei in all of it", "Tile by tile, passing over glass.", "nuclei", Action.ON_WHOLE
)
MODEL_ON_WHOLE = Offer(
    "Label all of it",
    "The whole image, with this model.",
    catalog.CLASSIFY.name,
    Action.MODEL_ON_WHOLE,
    short_title="All of it",
)

JOBS = (
    Job(
        "Brain volumes from head scans",
        "A folder of raw heads to a reviewed table.",
        replace(STRUCTURES, action=Action.BATCH),
    ),
    Job(
        "Lesions on FLAIR scans",
        "A folder of scans to reviewed counts and loads.",
        replace(LESIONS, action=Action.BATCH),
    ),
    Job(
        "Outline and measure a structure",
        "A tumour or an organ, in one scan.",
        OUTLINE,
        asks_for_folder=False,
    ),
    Job("Find nuclei in a folder of images", "Try one, run all, correct and export.", NUCLEI),
    Job(TEACH.title, "Scribble on a few images of a folder, and label the rest.", TEACH),
    Job(
        CELL_TABLE.title,
        "A folder of images with several channels to one row per cell.",
        CELL_TABLE,
    ),
    Job("Ki-67 index for a folder", "Find nuclei, set the threshold for brown, run all.", NUCLEI),
    Job(
        "Teach the network your own objects",
        "Cells, bacteria or fibres: label two images of a folder.",
        replace(RESUME, action=Action.LABEL_FOLDER),
    ),
)

# These are the first steps for an image without labels, the likeliest first.
_FOR_IMAGE_TYPE = {
    ImageType.HEAD: (TISSUE, OUTLINE, STRUCTURES, LESIONS, TEACH),
    ImageType.FLAIR: (LESIONS, OUTLINE, TISSUE, TEACH),
    ImageType.VOLUME: (OUTLINE, NUCLEI, TEACH, COMPARE),
    ImageType.STACK: (NUCLEI, OBJECTS, CELLS, TEACH),
    ImageType.STAINED: (NUCLEI, TEACH, OUTLINE),
    ImageType.FLUORESCENT: (NUCLEI, OBJECTS, CELLS, TEACH),
    ImageType.PHOTOGRAPH: (TEACH, REGIONS, OBJECTS, COMPARE),
    ImageType.GREY: (TEACH, OBJECTS, NUCLEI, OUTLINE),
}
_CELL_IMAGE_TYPES = (ImageType.STAINED, ImageType.FLUORESCENT, ImageType.STACK)
_FLUORESCENCE_TYPES = (ImageType.FLUORESCENT, ImageType.STACK, ImageType.GREY)
_FOR_LABELS = {
    Kind.CLASSES: (CORRECT, MEASURE, SAVE, REFINE),
    Kind.OBJECTS: (CORRECT, MEASURE, SAVE, REFINE),
    Kind.MASK: (REFINE, MEASURE, SAVE, CORRECT),
    Kind.SUPERPIXELS: (FILL, MEASURE, SAVE),
}


def offers(state: ViewerState) -> list[Offer]:
    """Return a few next steps for Start's home page, the likeliest first."""
    study_offers = _for_study(state)
    layer_offers = _for_layers(state)
    if not study_offers:
        return layer_offers[:_MAX_OFFERS]
    if state.is_on_study or not layer_offers:
        return study_offers
    return [*layer_offers[: _MAX_OFFERS - 1], study_offers[0]]


def follow_up_offers(state: ViewerState, step: str) -> list[Offer]:
    """Return the offers to show below the open step, whose catalog name is `step`."""
    if step == SIZE.entry_name and state.lacks_size:
        # Leaving now would lose the sizes that are typed but not set.
        return []
    if step == SIZE.entry_name and state.labels is None:
        return [DRAW]

    def opens_this_step(offer: Offer) -> bool:
        return offer.action is Action.OPEN and offer.entry_name == step

    if step == "review" and state.is_reviewing:
        # The results of a batch on another folder must not hide this review's table and export.
        state = replace(state, n_batched=0)
    is_study = step in ("batch", "review") or (state.is_reviewing and state.is_on_study)
    found = _for_study(state) if is_study else _for_layers(state)
    position = next((index for index, offer in enumerate(found) if opens_this_step(offer)), None)
    if position is not None and not state.is_from_annotate:
        # The offers that come after the open step go first.
        found = found[position + 1 :] + found[:position]
    follow_ups = [offer for offer in found if offer.short_title and not opens_this_step(offer)]
    if SAVE in follow_ups[_MAX_FOLLOW_UPS:] and not state.n_training_images:
        # Save must be shown here, because Start hides Annotate's own Save button.
        follow_ups.insert(_MAX_FOLLOW_UPS - 1, SAVE)
    return follow_ups[:_MAX_FOLLOW_UPS]


def _for_study(state: ViewerState) -> list[Offer]:
    """Return the steps that follow a batch or continue a review."""
    if state.n_batched:
        title = (
            f"Review the {state.n_batched} results" if state.n_batched > 1 else "Review the result"
        )
        return [Offer(title, RESUME.detail, action=Action.REVIEW, short_title=title), REPORT]
    if state.is_reviewing:
        return [TABLE, EXPORT, RESUME] if state.is_reviewed else [RESUME, TABLE, EXPORT]
    return []


def _for_large_image(state: ViewerState) -> list[Offer]:
    """Return steps for a large image, none of which loads the whole image into memory."""
    where = "the regions" if state.has_regions else "what is in view"
    nuclei = replace(NUCLEI, title=f"Find nuclei in {where}", action=Action.IN_REGION)
    if state.labels is not None:
        detail = "A copy of the drawn region, or of what is in view."
        correct = replace(CORRECT, title="Correct a region", detail=detail, action=Action.IN_REGION)
        return [MEASURE, SAVE, correct, DRAW_REGION, nuclei]
    teach = replace(TEACH, detail="On a region, and then for all of it.", action=Action.IN_REGION)
    if state.has_regions:
        return [nuclei, teach, REGION, ANOTHER_REGION, ALL_NUCLEI]
    return [DRAW_REGION, nuclei, ALL_NUCLEI, teach, REGION]


def _for_layers(state: ViewerState) -> list[Offer]:
    """Return the steps for the focused image and its labels."""
    if state.is_large:
        return _for_large_image(state)
    if state.is_region_copy:
        return [CORRECT, PUT_BACK, MEASURE, REFINE]
    if state.n_training_images:
        return _for_trained_classifier(state)
    if state.has_scribbles:
        return [SCRIBBLE, *(offer for offer in _first_steps(state) if offer is not TEACH)]
    if state.labels is None:
        return _for_unlabelled_image(state)
    return _for_labels(state, state.labels)


def _first_steps(state: ViewerState) -> list[Offer]:
    """Return the ways to segment this type of image."""
    found = list(_FOR_IMAGE_TYPE[state.image_type]) if state.image_type else []
    if state.has_channels and state.image_type in _FLUORESCENCE_TYPES:
        found.insert(0, CELL_TABLE)
    elif state.is_colour and state.image_type is ImageType.FLUORESCENT:
        found.insert(1, CELL_TABLE)
    return found


def _likeliest_method(state: ViewerState) -> Offer | None:
    """Return the first of the `_first_steps` that is an automatic method."""
    return next((offer for offer in _first_steps(state) if offer.entry_name in METHOD_NAMES), None)


def _for_trained_classifier(state: ViewerState) -> list[Offer]:
    """Return the steps for labels that a classifier has computed from scribbles."""
    found = [_on_folder(state, "The model", Action.BATCH_MODEL), SAVE_MODEL, SAVE, SCRIBBLE]
    if state.folder:
        # Training on a second image comes before running on the folder.
        found.insert(0 if state.n_training_images == 1 else 1, TEACH_NEXT)
    if state.is_region:
        found.insert(0, MODEL_ON_WHOLE)
    return found


def _for_unlabelled_image(state: ViewerState) -> list[Offer]:
    found = _first_steps(state)
    method = _likeliest_method(state)
    if method and state.folder:
        batch = _on_folder(state, catalog.method(method.entry_name).title)
        batch = replace(batch, entry_name=method.entry_name, short_title="")
        found.insert(1 if state.is_study else 3, batch)
    if method and state.has_regions:
        title = f"{method.title} in the regions"
        found.insert(0, replace(method, title=title, action=Action.IN_REGION))
    elif state.is_worth_cropping and state.image_type is ImageType.STAINED:
        # A small slide fits in memory, but is counted by region like any other.
        found.insert(1, DRAW_REGION)
    return _with_pixel_size(state, found)


def _for_labels(state: ViewerState, kind: Kind) -> list[Offer]:
    """Return the steps for an image that has labels of this kind."""
    found = list(_FOR_LABELS[kind])
    if state.is_from_annotate:
        found = [MEASURE, SAVE, REFINE, DRAW]
    elif state.is_scored:
        # The user has just scored the stain in Measure. Measure goes last, so that the follow-ups
        # below it start again from the top of this list.
        found = [CORRECT, SAVE, CLASSIFY, MEASURE]
    elif kind is Kind.OBJECTS and state.image_type in _CELL_IMAGE_TYPES:
        found.append(CLASSIFY)
    if state.has_reference:
        found.insert(1, SCORE)
    method = _likeliest_method(state)
    if kind is Kind.MASK and method and not (state.is_from_annotate or state.is_brain_structure):
        found.insert(0, replace(method, detail="Inside this mask only.", uses_mask=True))
    elif not (state.made_by or state.is_from_annotate):
        found += _first_steps(state)[:1]
    if state.made_by and state.folder:
        what = (
            "The same steps"
            if state.has_sibling_results
            else catalog.operation(state.made_by).title
        )
        is_likeliest = state.is_study or state.has_sibling_results
        found.insert(0 if is_likeliest else found.index(SAVE) + 1, _on_folder(state, what))
    if state.is_region and SAVE in found:
        after_save = found.index(SAVE) + 1
        found.insert(after_save, ANOTHER_REGION)
        if state.made_by == ALL_NUCLEI.entry_name:
            found.insert(after_save + 1, ALL_NUCLEI)
    if kind is Kind.OBJECTS and state.has_brown and not state.is_scored:
        found.insert(0, SCORE_STAIN)
    return _with_pixel_size(state, found) if state.is_from_annotate else found


def _with_pixel_size(state: ViewerState, found: list[Offer]) -> list[Offer]:
    """Add the offer to set the pixel size, if the image is a volume without one.

    Slices are seldom as far apart as pixels, so a volume that is measured in voxels says little.
    """
    if state.lacks_size and state.image_type is ImageType.VOLUME:
        found.insert(found.index(MEASURE) if MEASURE in found else 1, SIZE)
    return found


def _on_folder(state: ViewerState, what: str, action: Action = Action.BATCH) -> Offer:
    """Return an offer to run a batch. `what` names the method or model in the offer's text."""
    if state.folder:
        title = "Run on the whole folder"
        detail = f"{what}, on each image in {state.folder!r}."
    else:
        title = "Run on a folder"
        detail = f"{what}, on each image."
    return Offer(title, detail, action=action, short_title="Run on folder")
