"""The command `segscope train`, which pairs images with their labels or strokes by name."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from napari_segscope import io, segment
from napari_segscope.cli.batch import Files, JoinChannels
from napari_segscope.cli.terminal import errors, output, progress_bar
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.notes import noting
from napari_segscope.io.file_source import OutlineSource
from napari_segscope.io.label_store import KEPT
from napari_segscope.io.sites import Site, joined_sites
from napari_segscope.study.batch.inputs import without
from napari_segscope.study.batch.pairing import AmbiguousCompanionError, marked_as, pair
from napari_segscope.study.batch.records import Records

Paths = list[Path] | None


def _paths_option(text: str) -> Parameter:
    return Parameter(consume_multiple=True, negative=(), help=text)


def train(
    files: Files,
    /,
    *,
    out: Annotated[Path, Parameter(help="The model's file.")],
    labels: Annotated[
        Paths, _paths_option("Numbered objects: files or folders, paired with the inputs by name.")
    ] = None,
    scribbles: Annotated[Paths, _paths_option("Strokes in each class, paired likewise.")] = None,
    mask: Annotated[
        Paths, _paths_option("With --labels: where they are complete, for any of the inputs.")
    ] = None,
    model: Annotated[Path | None, Parameter(help="An earlier model to go on from.")] = None,
    background: Annotated[
        int | None, Parameter(help="With --scribbles: the class that comes out as 0.")
    ] = None,
    channel: Annotated[
        int | None, Parameter(help="With --labels: the channel to learn from, counted from 0.")
    ] = None,
    steps: Annotated[int | None, Parameter(help="With --labels: how long to train.")] = None,
    join_channels: JoinChannels = None,
) -> int:
    """Train the network on labelled objects, or a classifier on strokes.

    Images that have neither are passed over.
    """
    if bool(labels) == bool(scribbles):
        raise SegscopeError(
            "Give either --labels, to learn objects, or --scribbles, to learn classes of pixels."
        )
    if labels and background is not None:
        raise SegscopeError("--background goes with --scribbles; in labels the background is 0.")
    if scribbles and (mask or channel is not None or steps is not None):
        raise SegscopeError("--mask, --channel and --steps go with --labels.")
    if out.exists() and not (model and model.exists() and out.samefile(model)):
        raise SegscopeError(
            f"{out.name} exists already; choose another name, or add to it with --model."
        )
    images = io.find_scans(files)
    masks = io.find_scans(mask, outlines=True) if mask else []
    role = "truth" if labels else "scribbles"
    with progress_bar(), noting() as notes:
        images, pairs = _pair_with_annotations(
            without(images, masks), labels or scribbles or [], role, masks, join_channels
        )
        scans = [image.read() for image, _ in pairs]
        annotations = [
            annotation.read().drawn_on(scan)
            for scan, (_, annotation) in zip(scans, pairs, strict=True)
        ]
        if scribbles:
            classifier = segment.train_classifier(
                scans, annotations, model=model, background=background
            )
            io.write_model(out, classifier)
            learnt = f"{len(classifier.ids)} classes from the strokes"
        else:
            own_masks = _masks_of([image for image, _ in pairs], masks)
            trained = segment.train_objects(
                scans, annotations, own_masks, model=model, channel=channel, steps=steps
            )
            io.write_model(out, trained)
            learnt = "from the labels"
    for sentence in notes:
        errors.print(sentence)
    output.print(f"Learnt {learnt} on {len(pairs)} of {len(images)} images. The model is {out}.")
    return 0


def _pair_with_annotations(
    images: list[io.Source],
    paths: list[Path],
    role: str,
    masks: list[io.Source],
    join_channels: bool | None,
) -> tuple[list[io.Source], list[tuple[io.Source, io.Source]]]:
    """Return all the images, and the pairs of an image and its labels or strokes."""
    found = without(io.find_scans(paths, outlines=True), masks)
    # A review's folder also holds the earlier versions that it has set aside.
    set_aside = [path.resolve() / KEPT for path in paths]
    # A batch's other results, such as the spots of its cells, are not the labels either.
    results = _other_results(paths)
    annotations = [
        each
        for each in found
        if each.path.resolve().parent not in set_aside and each.path.resolve() not in results
    ]
    with_pixels = {each.path for each in found if not isinstance(each, OutlineSource)}
    is_one_folder = {each.path for each in images} == with_pixels
    images = without(images, without(found, annotations))
    if is_one_folder:
        annotations = marked_as(role, annotations)
    images = _join_sites(without(images, annotations), annotations, join_channels)
    matched = zip(images, pair(images, annotations, role), strict=True)
    pairs = [
        (image, annotation) for image, annotation in matched if isinstance(annotation, io.Source)
    ]
    if not pairs:
        noun = "labels" if role == "truth" else role
        raise SegscopeError(f"No image has {noun} of its name, such as NAME_{noun}.tif.")
    return images, pairs


def _other_results(folders: list[Path]) -> set[Path]:
    """List the files that batches in these folders have kept beside their labels."""
    return {
        folder.resolve() / kept.output
        for folder in folders
        for record in Records(folder).without_thumbnails().values()
        for kept in record.kept.values()
    }


def _join_sites(
    images: list[io.Source], annotations: list[io.Source], join_channels: bool | None
) -> list[io.Source]:
    """Join the files of each site into one image, unless they have labels of their own.

    A site is one field of view that is stored as one file for each channel.
    """

    def is_one_image(site: Site) -> bool | None:
        names = tuple(each.name for each in site.members)
        return False if any(each.name.startswith(names) for each in annotations) else None

    return joined_sites(images, join_channels, is_one_image)


def _masks_of(images: list[io.Source], masks: list[io.Source]) -> list[io.Scan | None]:
    """Read the mask of each image, or None where it has none.

    A mask that pairs with no image is an error, since the unlabelled objects of its image would be
    learnt as background.
    """
    if not masks:
        return [None] * len(images)
    found = pair(images, masks, "mask")
    for each in found:
        if isinstance(each, AmbiguousCompanionError):
            raise each
    unused = without(masks, [each for each in found if isinstance(each, io.Source)])
    if unused:
        raise SegscopeError(
            f"The mask {unused[0].path.name} has the name of no labelled image; rename it, as "
            "NAME_mask.tif."
        )
    return [each.read() if isinstance(each, io.Source) else None for each in found]
