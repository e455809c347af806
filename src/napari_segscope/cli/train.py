"""`segscope train`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from napari_segscope import io, segment
from napari_segscope.cli.batch import Files
from napari_segscope.cli.terminal import errors, output, progress_bar
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.notes import noting
from napari_segscope.study.batch.pairing import marked_as, pair


def train(
    files: Files,
    /,
    *,
    scribbles: Annotated[
        list[Path],
        Parameter(consume_multiple=True, help="Files or folders, paired with the inputs by name."),
    ],
    out: Annotated[Path, Parameter(help="The model's file.")],
    model: Annotated[Path | None, Parameter(help="An earlier model to add the strokes to.")] = None,
    background: Annotated[int | None, Parameter(help="The class that comes out as 0.")] = None,
) -> int:
    """Teach a model from the strokes on some images. Images without strokes are passed over."""
    if out.exists() and not (model and model.exists() and out.samefile(model)):
        raise SegscopeError(
            f"{out.name} exists already; choose another name, or add to it with --model."
        )
    images, strokes = io.find_scans(files), io.find_scans(scribbles)
    if {each.path for each in images} == {each.path for each in strokes}:  # one folder for both
        strokes = marked_as("scribbles", strokes)
    images = [each for each in images if each.path not in {other.path for other in strokes}]
    partners = zip(images, pair(images, strokes, "scribbles"), strict=True)
    pairs = [(image, found) for image, found in partners if not isinstance(found, SegscopeError)]
    if not pairs:
        raise SegscopeError("No image has scribbles of its name, such as NAME_scribbles.tif.")
    with progress_bar(), noting() as notes:
        taught = segment.train_classifier(
            [image.read() for image, _ in pairs],
            [painted.read() for _, painted in pairs],
            model=model,
            background=background,
        )
        io.write_classifier(out, taught)
    for sentence in notes:
        errors.print(sentence)
    output.print(
        f"Learnt {len(taught.ids)} classes from the strokes on {len(pairs)} of {len(images)} "
        f"images. The model is {out}."
    )
    return 0
