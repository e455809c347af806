"""A folder under review."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np

from napari_segscope import io
from napari_segscope.core import progress
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.result import Result
from napari_segscope.core.text import sentence
from napari_segscope.io.classes import read_colours
from napari_segscope.pipeline.runner import Run
from napari_segscope.study.batch.inputs import Paths, listed_paths, require_writable
from napari_segscope.study.batch.job import Job
from napari_segscope.study.batch.records import Record, Records, digest_of_labels
from napari_segscope.study.batch.rows import measure_again, thumbnail_text
from napari_segscope.study.batch.summary import Summary
from napari_segscope.study.batch.verdicts import Status
from napari_segscope.study.quality import class_quality, image_quality
from napari_segscope.study.review.case import Case, InUse, hold
from napari_segscope.study.review.items import Item, list_items, place_for

JUDGED = "accepted", "rejected", "flagged"


def first_labels_by(path: Path | None) -> io.Recipe | None:
    """The recipe in a file, or one that applies the classifier in it."""
    if path is None:
        return None
    if path.suffix.lower() == ".toml":
        return io.read_recipe(path)
    return io.Recipe("classify", {"model": io.read_classifier(path)})


class Review:
    """Images with their labels. Making one lists them, and writes nothing.

    Parameters
    ----------
    images
        Files and folders, or a CSV file that lists them.
    labels
        The folder of a batch, of another program's labels, or a new one.
    recipe
        Makes the first labels of each image that has none.
    """

    def __init__(
        self, images: Paths, labels: str | os.PathLike[str], recipe: io.Recipe | None = None
    ) -> None:
        self.images, self.folder = listed_paths(images), Path(labels).expanduser().resolve()
        if recipe is not None and not recipe.gives_labels:
            raise SegscopeError("The recipe must end in labels; end it with a method.")
        self.recipe, self._records = recipe, Records(self.folder)
        self.items = {item.name: item for item in list_items(self.images, self._records)}
        """By the NAME of each."""

    @property
    def progress(self) -> str:
        """How far it has come, in a sentence."""
        counts = Counter(item.status for item in self.items.values())
        n_judged = sum(counts[status] for status in JUDGED)
        told = [f"{counts[each]} {each}" for each in (*JUDGED, "missing", "broken") if counts[each]]
        return f"{n_judged} of {len(self.items)} reviewed{': ' * bool(told)}{', '.join(told)}."

    def refreshed(self) -> list[Item]:
        """The items, with the labels and verdicts that others have saved meanwhile."""
        for name in self._records.names():
            if name in self.items and (record := self._records.read(name)):
                self.items[name].refresh(self._records, record)
        return list(self.items.values())

    def read(self, name: str) -> Case:
        """Read an image and its labels, on any thread. A fault is also noted in its item."""
        require_writable(self.folder)
        item = self.items[name]
        with _marking(item):
            image = item.read_image()
            self._claim(item, image)
            if self.recipe is not None and not item.has_labels:
                self._make_first_labels(item, self.recipe)
            return Case(item, image, self._records)

    def judge(self, name: str, status: Status, note: str = "") -> None:
        """Give a verdict on an input's labels as they are on disk."""
        case = self.read(name)
        with hold(self.folder, name):
            (case if case.is_current else self.read(name)).judge(status, note)

    def result_of(self, case: Case) -> Result:
        """Run the method that made a case's labels again, for its memberships."""
        record = self._records.read(case.item.name)
        recipe = (record and self._records.read_recipe(record.recipe)) or self.recipe
        if record is None or recipe is None or set(record.given) - {"mask", "truth"}:
            raise SegscopeError(
                "These labels were not made by a recipe from this image alone, so there is no "
                "doubt to show; scribble, or run a method with classes."
            )
        given = {"mask": case.first_labels().data != 0} if "mask" in record.given else {}
        steps = recipe.steps[: recipe.steps.index(recipe.main) + 1]
        result: Result = Run(case.image, (), given).through(steps)
        return result

    def survey(self, names: Iterable[str] | None = None) -> Summary:
        """Measure these inputs, or all, as far as is needed, and write the study's tables."""
        require_writable(self.folder)
        items = [self.items[name] for name in (self.items if names is None else names)]
        for index, item in enumerate(items):
            with (
                progress.one_of(item.name, index, len(items)),
                suppress(SegscopeError),
                _marking(item),
            ):
                self._measure(item)
        faults = {name: item.status for name, item in self.items.items() if item.fault}
        with self._records.locked():
            summary = Summary(self._records, None, (), dict.fromkeys(self.items, "open") | faults)
            summary.write()
        return summary

    def _claim(self, item: Item, image: io.Scan) -> Record:
        """Tie its name and its labels to the input, whatever is added to the folders later."""
        records, source = self._records, item.source
        assert source is not None
        record = records.read(item.name)
        if record is None or record.source != records.identity(source):
            whereabouts = records.whereabouts(source)
            with records.locked():
                record = records.read(item.name)
                if record is None:
                    output = Path(os.path.relpath(place_for(item, image, self.folder), self.folder))
                    record = Record(output=output.as_posix(), is_by_hand=True, **whereabouts)
                    record.is_private = source.is_private and item.given is not None
                elif (
                    record.source != whereabouts["source"]
                    and record.content != whereabouts["content"]
                ):
                    raise SegscopeError(
                        f"The name {item.name} has been given to another image meanwhile; open the "
                        "review again."
                    )
                record = record.model_copy(update=whereabouts)
                records.write(item.name, record)
        item.path = self.folder / record.output
        return record

    def _make_first_labels(self, item: Item, recipe: io.Recipe) -> None:
        assert item.source is not None
        with hold(self.folder, item.name):
            if not item.has_labels:
                outcome = Job(item.name, item.source, recipe, self.folder, {}).run()
                if outcome.output is None:
                    raise SegscopeError(outcome.message)
                item.path = outcome.output

    def _measure(self, item: Item) -> None:
        records = self._records
        record = records.read(item.name)
        if (
            record
            and record.quality is not None
            and record.thumbnail
            and records.is_current(record)
        ):
            if item.source is None or not item.source.path.exists():
                item.read_image()  # which tells why
            return
        image = item.read_image()
        before = self._claim(item, image)
        record = before.model_copy()
        is_current = records.is_current(record) and bool(record.rows)
        record.measured = digest_of_labels(self.folder / record.output)
        labels = item.read_labels(image)
        record.quality = {**(record.quality or image_quality(image))}
        if labels is not None:
            if not is_current:
                measure_again(record, labels, image)
            noise = record.quality.get("noise", 0)
            record.quality |= class_quality(image, labels, noise)
        shown = labels.data if labels else np.broadcast_to(np.uint8(0), image.shape)
        classes = {**read_colours(self.folder / record.output), **labels.classes} if labels else {}
        record.thumbnail = thumbnail_text(image, shown, classes)
        with records.locked():
            if records.read(item.name) == before:  # or else a batch has made it anew
                records.write(item.name, record)


@contextmanager
def _marking(item: Item) -> Iterator[None]:
    try:
        yield
    except (InUse, progress.Cancelled):
        raise
    except Exception as error:
        item.fault = sentence(error)
        raise SegscopeError(item.fault) from error
    item.fault = ""
