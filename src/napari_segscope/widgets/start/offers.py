"""From what is open to the next steps. It knows neither napari nor Qt."""

from dataclasses import dataclass, replace
from enum import Enum, auto

from napari_segscope import catalog
from napari_segscope.core.kinds import Kind

METHOD_NAMES = {each.name for each in catalog.LABELLING}
_MOST = 5
_MOST_ONWARD = 3


class ImageType(Enum):
    """What an image seems to be."""

    HEAD = auto()
    FLAIR = auto()
    """A head scan that is named as one."""
    VOLUME = auto()
    STACK = auto()
    """A volume from a microscope."""
    STAINED = auto()
    FLUORESCENT = auto()
    PHOTOGRAPH = auto()
    GREY = auto()


class Action(Enum):
    """What taking an offer does."""

    OPEN = auto()
    """Opens its widget on the layers."""
    BATCH = auto()
    """Opens Batch on the folder, with its method or else the steps that made the labels."""
    BATCH_MODEL = auto()
    TEACH_NEXT = auto()
    SAVE_MODEL = auto()
    SAVE = auto()
    REVIEW = auto()
    LABEL_FOLDER = auto()
    """Opens Review on the folder, to label some of its images for the network."""
    REPORT = auto()
    TABLE = auto()
    EXPORT = auto()
    DRAW_REGION = auto()
    IN_REGION = auto()
    """Opens its widget, if it has one, on the drawn regions or else on what is in view."""
    ON_WHOLE = auto()
    """Opens its method on all of a large image."""
    MODEL_ON_WHOLE = auto()
    PUT_BACK = auto()


@dataclass(frozen=True)
class Offer:
    """One step."""

    title: str
    detail: str
    entry_name: str = ""
    """The catalog's name for its widget or, for a batch, its method."""
    action: Action = Action.OPEN
    tool: str = ""
    """The one to pick up in Annotate."""
    short_title: str = ""
    """Its title under another step. Only what carries a job on has one."""
    uses_mask: bool = False
    """Whether the labels are to be its mask."""


@dataclass(frozen=True)
class ViewerState:
    """What is open, as far as it bears on the next step."""

    image_type: ImageType | None = None
    folder: str = ""
    """The name of the image's folder, if that holds others."""
    is_study: bool = False
    """Whether it was the folder that was opened."""
    is_large: bool = False
    """Whether the image is one that is worked on a region at a time, such as a slide."""
    has_regions: bool = False
    """Whether any are drawn on it."""
    is_region: bool = False
    """Whether the image is a region of a large one."""
    is_copy: bool = False
    """Whether the labels are a region's copy of those of a large image."""
    lacks_size: bool = False
    """Whether its pixels have no physical size."""
    labels: Kind | None = None
    made_by: str = ""
    """The main method behind the labels."""
    keeps_results: bool = False
    """Whether they were made together with others, as cells are with their nuclei and spots."""
    has_brown: bool = False
    """Whether the image is a section with a brown immunostain."""
    is_scored: bool = False
    """Whether the objects are called positive or negative for that stain."""
    is_drawn: bool = False
    is_finding: bool = False
    """Whether the labels mark something within the brain, and so are no mask to work in."""
    has_scribbles: bool = False
    n_training_images: int = 0
    """On how many images there are scribbles, if these labels follow some."""
    has_reference: bool = False
    n_batched: int = 0
    """How many results a finished batch has that are not under review."""
    is_reviewing: bool = False
    is_reviewed: bool = False
    is_on_study: bool = False
    """Whether the batch or the review is what was last worked on."""
    has_channels: bool = False
    """Whether other channels of the image are open."""
    is_colour: bool = False


@dataclass(frozen=True)
class Job:
    """A way in, while nothing is open."""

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
    "See the table", "A row an image, with its verdict.", action=Action.TABLE, short_title="Table"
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
    Job("Outline and measure a structure", "A tumour or an organ, in one scan.", OUTLINE, False),
    Job("Find nuclei in a folder of images", "Try one, run all, correct and export.", NUCLEI),
    Job(TEACH.title, "Scribble on a few images of a folder, and label the rest.", TEACH),
    Job(CELL_TABLE.title, "A folder of images with several channels to a row a cell.", CELL_TABLE),
    Job("Ki-67 index for a folder", "Find nuclei, set the threshold for brown, run all.", NUCLEI),
    Job(
        "Teach the network your own objects",
        "Cells, bacteria or fibres: label two images of a folder.",
        replace(RESUME, action=Action.LABEL_FOLDER),
    ),
)

_FOR_A_PICTURE = {
    ImageType.HEAD: (TISSUE, OUTLINE, STRUCTURES, LESIONS, TEACH),
    ImageType.FLAIR: (LESIONS, OUTLINE, TISSUE, TEACH),
    ImageType.VOLUME: (OUTLINE, NUCLEI, TEACH, COMPARE),
    ImageType.STACK: (NUCLEI, OBJECTS, CELLS, TEACH),
    ImageType.STAINED: (NUCLEI, TEACH, OUTLINE),
    ImageType.FLUORESCENT: (NUCLEI, OBJECTS, CELLS, TEACH),
    ImageType.PHOTOGRAPH: (TEACH, REGIONS, OBJECTS, COMPARE),
    ImageType.GREY: (TEACH, OBJECTS, NUCLEI, OUTLINE),
}
_OF_CELLS = (ImageType.STAINED, ImageType.FLUORESCENT, ImageType.STACK)
_FOR_LABELS = {
    Kind.CLASSES: (CORRECT, MEASURE, SAVE, REFINE),
    Kind.OBJECTS: (CORRECT, MEASURE, SAVE, REFINE),
    Kind.MASK: (REFINE, MEASURE, SAVE, CORRECT),
    Kind.SUPERPIXELS: (FILL, MEASURE, SAVE),
}


def offers(now: ViewerState) -> list[Offer]:
    """A few steps, the likeliest first."""
    study = _for_study(now)
    layers = _for_layers(now)
    if study and (now.is_on_study or not layers):
        return study
    return [*layers[: _MOST - bool(study)], *study[:1]]


def follow_up_offers(now: ViewerState, step: str) -> list[Offer]:
    """Those that carry on from the step in view."""
    is_study = step in ("batch", "review") or (now.is_reviewing and now.is_on_study)
    found = _for_study(now) if is_study else _for_layers(now)
    own = [
        at for at, each in enumerate(found) if (each.action, each.entry_name) == (Action.OPEN, step)
    ]
    if own and not now.is_drawn:  # what comes after it leads
        found = [*found[own[0] + 1 :], *found[: own[0]]]
    if step == SIZE.entry_name and now.lacks_size:  # a way on would drop what has been typed
        return []
    if step == SIZE.entry_name and now.labels is None:
        return [DRAW]
    ways = [
        each
        for each in found
        if each.short_title and (each.action, each.entry_name) != (Action.OPEN, step)
    ]
    if (
        SAVE in ways[_MOST_ONWARD:] and not now.n_training_images
    ):  # Annotate has no button of its own
        ways.insert(_MOST_ONWARD - 1, SAVE)
    return ways[:_MOST_ONWARD]


def _for_study(now: ViewerState) -> list[Offer]:
    if now.n_batched:
        title = f"Review the {now.n_batched} results" if now.n_batched > 1 else "Review the result"
        return [Offer(title, RESUME.detail, action=Action.REVIEW, short_title=title), REPORT]
    if now.is_reviewing:
        return [TABLE, EXPORT, RESUME] if now.is_reviewed else [RESUME, TABLE, EXPORT]
    return []


def _for_large_image(now: ViewerState) -> list[Offer]:
    """None of these reads or allocates the whole image."""
    where = "the regions" if now.has_regions else "what is in view"
    nuclei = replace(NUCLEI, title=f"Find nuclei in {where}", action=Action.IN_REGION)
    if now.labels is not None:
        detail = "A copy of the drawn region, or of what is in view."
        correct = replace(CORRECT, title="Correct a region", detail=detail, action=Action.IN_REGION)
        return [MEASURE, SAVE, correct, DRAW_REGION, nuclei]
    teach = replace(TEACH, detail="On a region, and then for all of it.", action=Action.IN_REGION)
    if now.has_regions:
        return [nuclei, teach, REGION, ANOTHER_REGION, ALL_NUCLEI]
    return [DRAW_REGION, nuclei, ALL_NUCLEI, teach, REGION]


def _for_layers(now: ViewerState) -> list[Offer]:
    if now.is_large:
        return _for_large_image(now)
    if now.is_copy:
        return [CORRECT, PUT_BACK, MEASURE, REFINE]
    begin = list(_FOR_A_PICTURE[now.image_type]) if now.image_type else []
    if now.has_channels and now.image_type in (
        ImageType.FLUORESCENT,
        ImageType.STACK,
        ImageType.GREY,
    ):
        begin.insert(0, CELL_TABLE)
    elif now.is_colour and now.image_type is ImageType.FLUORESCENT:
        begin.insert(1, CELL_TABLE)
    if now.n_training_images:
        then = [_on_folder(now, "The model", Action.BATCH_MODEL), SAVE_MODEL, SAVE, SCRIBBLE]
        if now.folder:
            then.insert(now.n_training_images > 1, TEACH_NEXT)
        if now.is_region:
            then.insert(0, MODEL_ON_WHOLE)
        return then
    if now.has_scribbles:
        return [SCRIBBLE, *(each for each in begin if each is not TEACH)]
    method = next((each for each in begin if each.entry_name in METHOD_NAMES), None)
    if now.labels is None:
        if method and now.folder:
            batch = _on_folder(now, catalog.method(method.entry_name).title)
            begin.insert(
                1 if now.is_study else 3,
                replace(batch, entry_name=method.entry_name, short_title=""),
            )
        if method and now.has_regions:
            begin.insert(
                0, replace(method, title=f"{method.title} in the regions", action=Action.IN_REGION)
            )
        return _with_size(now, begin)
    then = list(_FOR_LABELS[now.labels])
    if now.is_drawn:
        then = [MEASURE, SAVE, REFINE, DRAW]
    elif now.is_scored:
        # What follows Measure leads on from it, so the way to the folder comes first there.
        then = [CORRECT, SAVE, CLASSIFY, MEASURE]
    elif now.labels is Kind.OBJECTS and now.image_type in _OF_CELLS:
        then.append(CLASSIFY)
    if now.has_reference:
        then.insert(1, SCORE)
    if now.labels is Kind.MASK and method and not (now.is_drawn or now.is_finding):
        detail = "Inside this mask only."
        then.insert(0, replace(method, detail=detail, uses_mask=True))
    elif not (now.made_by or now.is_drawn):
        then += begin[:1]
    if now.made_by and now.folder:
        what = "The same steps" if now.keeps_results else catalog.operation(now.made_by).title
        batch = _on_folder(now, what)
        then.insert(0 if now.is_study or now.keeps_results else then.index(SAVE) + 1, batch)
    if now.is_region and SAVE in then:
        further = (
            [ANOTHER_REGION, ALL_NUCLEI]
            if now.made_by == ALL_NUCLEI.entry_name
            else [ANOTHER_REGION]
        )
        at = then.index(SAVE) + 1
        then[at:at] = further
    if now.labels is Kind.OBJECTS and now.has_brown and not now.is_scored:
        then.insert(0, SCORE_STAIN)
    return _with_size(now, then) if now.is_drawn else then


def _with_size(now: ViewerState, found: list[Offer]) -> list[Offer]:
    """Slices are seldom as far apart as pixels, so a volume in voxels tells little."""
    if now.lacks_size and now.image_type is ImageType.VOLUME:
        found.insert(found.index(MEASURE) if MEASURE in found else 1, SIZE)
    return found


def _on_folder(now: ViewerState, what: str, action: Action = Action.BATCH) -> Offer:
    title = "Run on the whole folder" if now.folder else "Run on a folder"
    detail = f"{what}, on each image" + f" in {now.folder!r}" * bool(now.folder) + "."
    return Offer(title, detail, action=action, short_title="Run on folder")
