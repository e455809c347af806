"""A folder of labels under review, in which a person corrects, accepts or rejects each input.

An `Item` is one input in the list, and a `Case` is an item whose files have been read. A `Record`
is what the folder stores about an input, and a verdict is the reviewer's decision. An input's
"first labels" are its labels before any correction.
"""

import itertools
import os
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from filelock import BaseFileLock

from napari_segscope import io
from napari_segscope.core import progress
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.notes import noting
from napari_segscope.core.result import Result
from napari_segscope.core.text import error_message
from napari_segscope.io import formats
from napari_segscope.io.classes import read_colours
from napari_segscope.io.digests import digest_of_files
from napari_segscope.io.label_store import digest_with_classes
from napari_segscope.pipeline.runner import RecipeRun
from napari_segscope.segment import ObjectModel
from napari_segscope.study.annotators.disputes import Dispute, read_dispute
from napari_segscope.study.batch.inputs import Paths, listed_paths, require_writable
from napari_segscope.study.batch.job import Job
from napari_segscope.study.batch.outcomes import record_failure
from napari_segscope.study.batch.record_fields import Record, size_of
from napari_segscope.study.batch.records import InUseError, Records
from napari_segscope.study.batch.rows import (
    lacks_locations,
    measure_again,
    thumbnail_text,
    with_locations,
)
from napari_segscope.study.batch.state import PROBLEMS, state_of
from napari_segscope.study.batch.summary import SUBJECTS, Summary
from napari_segscope.study.batch.verdicts import JUDGED, Status, system_user
from napari_segscope.study.quality import class_quality, image_quality
from napari_segscope.study.review.case import Case
from napari_segscope.study.review.items import Item, ReadImage, on_image
from napari_segscope.study.review.listing import list_items
from napari_segscope.study.staging import sweep_drafts


def read_first_labels_recipe(path: Path | None) -> io.Recipe | None:
    """Read a recipe from a file, or read a model and return a recipe that applies it."""
    if path is None:
        return None
    if path.suffix.lower() == ".toml":
        return io.read_recipe(path)
    model = io.read_model(path)
    return io.Recipe("objects" if isinstance(model, ObjectModel) else "classify", {"model": model})


class Review:
    """Images with their labels. Creating a review lists them, and writes nothing.

    Parameters
    ----------
    images
        Files and folders, or a CSV file that lists them with their labels and masks.
    labels
        The folder of a batch, of another program's labels, or a new one.
    recipe
        The recipe that makes the first labels of each image that has none.
    join_channels
        Whether files that are named like the channels of one site are one input. By default the
        labels' folder decides, or else the files' names and pixels.
    """

    def __init__(
        self,
        images: Paths,
        labels: str | os.PathLike[str],
        recipe: io.Recipe | None = None,
        *,
        join_channels: bool | None = None,
    ) -> None:
        self.images = listed_paths(images)
        self.folder = Path(labels).expanduser().resolve()
        if recipe is not None and not recipe.gives_labels:
            raise SegscopeError("The recipe must end in labels; end it with a method.")
        self.recipe = recipe
        self.reviewer = system_user()
        """The name that is stored with each new verdict."""
        self._join_channels = join_channels
        self.items = {item.name: item for item in self._list()}
        """The inputs by NAME. The dictionary is replaced whenever the inputs are listed again."""

    @property
    def progress(self) -> str:
        """A sentence that says how many inputs have been reviewed, with each status."""
        counts = Counter(item.status for item in self.items.values())
        done = f"{sum(counts[status] for status in JUDGED)} of {len(self.items)} reviewed"
        parts = [f"{counts[status]} {status}" for status in (*JUDGED, *PROBLEMS) if counts[status]]
        return f"{done}: {', '.join(parts)}." if parts else f"{done}."

    @property
    def has_outdated_tables(self) -> bool:
        """Whether a verdict was saved after the tables were written, as happens after a crash."""
        table = self.folder / SUBJECTS
        written = table.stat().st_mtime_ns if table.exists() else 0
        verdicts = Records(self.folder).review_folder.glob("*.json")
        return any(path.stat().st_mtime_ns > written for path in verdicts)

    def refresh(self) -> None:
        """Update the items with any changes to the images, the labels and the verdicts on disk."""
        if any(item.has_other_files for item in self.items.values()):
            self._list_again()
            return
        records = Records(self.folder)
        for item in self.items.values():
            progress.checkpoint()
            item.refresh(records, records.read(item.name))

    def read(self, name: str) -> Case:
        """Read an image and its labels, on any thread. An error is also stored in the item."""
        require_writable(self.folder)
        item = self.items[name]
        if item.has_other_files:
            self._list_again()
        records = Records(self.folder)
        with _noting_read_errors(item):
            image = item.read_image(records)
            self._register(records, item, image)
            if self.recipe is not None and not item.has_labels:
                self._make_first_labels(item, self.recipe)
                self._register(records, item, image)
            return Case(item, image, records)

    def hold(self, name: str) -> BaseFileLock:
        """Keep other reviewers and batches from an input until the lock is released."""
        return Records(self.folder).hold(name)

    def judge(self, name: str, status: Status, note: str = "") -> None:
        """Give a verdict on an input's image and labels as they are on disk."""
        case = self.read(name)
        with self.hold(name):
            if not case.is_current:
                case = self.read(name)
            case.judge(status, note, self.reviewer)

    def disputes(self) -> dict[str, Dispute]:
        """Return how much the annotators disagreed on each consensus, the most disputed first."""
        found = {name: self._dispute_of(item) for name, item in self.items.items()}
        known = [(name, each) for name, each in found.items() if each is not None]
        return dict(sorted(known, key=lambda pair: pair[1].score))

    def disagreement_of(self, case: Case) -> io.Scan | None:
        """Return the map of the annotators' disagreement, if the case is a consensus with one."""
        dispute = self._dispute_of(case.item)
        if dispute is None:
            return None
        with suppress(SegscopeError):
            return on_image(io.read(self.folder / dispute.disagreement), case.image, "disagreement")
        return None

    def recipe_of(self, case: Case) -> io.Recipe | None:
        """Return the recipe that made a case's first labels, if there is one that can be read."""
        records = Records(self.folder)
        record = records.read(case.name)
        with suppress(SegscopeError):
            return records.read_recipe(record.recipe) if record and record.recipe else None
        return None

    def result_of(self, case: Case) -> Result:
        """Run the method that made a case's labels again, to get its class memberships."""
        records = Records(self.folder)
        record = records.read(case.name)
        stored_recipe = records.read_recipe(record.recipe) if record else None
        recipe = stored_recipe or self.recipe
        if record is None or recipe is None or set(record.given) - {"mask", "truth", "t1"}:
            raise SegscopeError(
                "These labels were not made by a recipe from this image alone, so there is no "
                "doubt to show; scribble, or run a method with classes."
            )
        # The mask is recovered as the labelled pixels. That fails for lesions, which do not fill
        # their mask, but their method finds the brain by itself.
        is_masked = "mask" in record.given and record.method != "lesions"
        given: dict[str, Any] = {"mask": case.first_labels().data != 0} if is_masked else {}
        given |= _t1_argument(records, record)
        result: Result = RecipeRun(case.image, (), given).through(_up_to_main(recipe))
        return result

    def survey(self, names: Iterable[str] | None = None) -> Summary:
        """Measure the named inputs, or all, where needed, and write the study's tables."""
        require_writable(self.folder)
        self.refresh()
        records = Records(self.folder)
        items = self.items
        records.review_folder.mkdir(parents=True, exist_ok=True)
        sweep_drafts(self.folder)
        if names is None:
            names = items
        wanted = [items[name] for name in names if name in items]
        for index, item in enumerate(wanted):
            with (
                progress.one_of(item.name, index, len(wanted)),
                suppress(SegscopeError),
                _noting_read_errors(item),
            ):
                self._measure(records, item)
        sources = {name: item.source for name, item in items.items() if item.source}
        faults = {name: item.listing_error or item.read_error for name, item in items.items()}
        with records.locked():
            summary = Summary(records, None, (), sources, faults)
            summary.write()
        return summary

    def _dispute_of(self, item: Item) -> Dispute | None:
        path = item.path or (item.given.path if item.given else None)
        return None if path is None else read_dispute(self.folder, path)

    def _list(self) -> list[Item]:
        method = self.recipe.method if self.recipe else ""
        return list_items(self.images, Records(self.folder), method, self._join_channels)

    def _list_again(self) -> None:
        """List the inputs again. Items are updated in place, because open cases refer to them."""
        earlier = self.items
        items = {}
        for listed in self._list():
            item = earlier.get(listed.name, listed)
            items[listed.name] = item
            with item.lock:
                # Copy every field except the lock.
                vars(item).update(vars(replace(listed, lock=item.lock)))
            # A verdict may have been given while the others were listed.
            if item is not listed:
                records = Records(self.folder)
                item.refresh(records, records.read(item.name))
        for name in earlier.keys() - items.keys():
            earlier[name].source = None
        self.items = items

    def _register(self, records: Records, item: Item, image: ReadImage) -> Record:
        """Store a record that ties a name and labels to the input, whatever files come later."""
        record = records.read(item.name)
        if record is None or self._updated_record(records, item, image, record) != record:
            with records.locked():
                earlier = records.read(item.name)
                record = self._updated_record(records, item, image, earlier)
                if earlier is not None and earlier.content not in ("", record.content):
                    records.pin_verdict(item.name, earlier)
                records.write(item.name, record)
        item.update_from(records, record)
        return record

    def _updated_record(
        self, records: Records, item: Item, image: ReadImage, record: Record | None
    ) -> Record:
        """Return the record that an input should have, now that its image has been read."""
        source = item.source
        assert source is not None
        place = records.location_fields(source)
        content: dict[str, Any] = {
            "content": image.content,
            "size": size_of(source),
            "stamp": image.stamp,
        }
        if record is None:
            return Record(**place, **content, **self._new_output(item, image.scan))
        is_same_image = record.content in ("", image.content)
        if not is_same_image and record.source not in ("", place["source"]):
            raise SegscopeError(
                f"The name {item.name} has been given to another image meanwhile; open the review "
                "again."
            )
        changes = dict(place)
        if not record.job and not (self.folder / record.output).exists():
            # A batch that failed has reserved a path for these labels among the BIDS derivatives.
            is_derivative = bool(record.failure) and "/" in record.output
            changes |= self._new_output(item, image.scan)
            if is_derivative:
                changes["output"] = record.output
        if is_same_image:
            changes |= content
        elif state_of(records, item.name, record, image.content).problem is None:
            # The image was replaced, and no labels of the earlier image remain.
            changes |= content | {"failure": "", "quality": None, "measured": "", "warnings": None}
            changes["written"] = self._digest_if_exists(record.output)
        return record.model_copy(update=changes)

    def _new_output(self, item: Item, image: io.Scan) -> dict[str, Any]:
        """Choose the file for an input's labels, and return the record's fields for that file."""
        in_place = self._path_in_place(item.given)
        path = in_place or self._unused_path(item.name, image.labels_suffix)
        output = path.relative_to(self.folder).as_posix()
        has_private_source = item.source is not None and item.source.is_private
        return {
            "output": output,
            "written": self._digest_if_exists(output),
            "is_by_hand": True,
            "is_private": in_place is not None and has_private_source,
        }

    def _path_in_place(self, given: io.Source | None) -> Path | None:
        """Return the path of another program's labels, if corrections can be saved over them."""
        if given is None or given.number is not None:
            return None
        if formats.suffix_of(given.path) not in formats.WRITABLE:
            return None
        path = given.path.parent.resolve() / given.path.name
        return path if path.is_relative_to(self.folder) else None

    def _unused_path(self, name: str, suffix: str) -> Path:
        """Return the path `NAME_labels`, with a number added if another file has that name."""
        path = self.folder / f"{name}_labels{suffix}"
        numbers = itertools.count(2)
        while path.exists():
            path = self.folder / f"{name}_labels_{next(numbers)}{suffix}"
        return path

    def _digest_if_exists(self, output: str) -> str:
        path = self.folder / output
        return digest_of_files([path]) if path.exists() else ""

    def _make_first_labels(self, item: Item, recipe: io.Recipe) -> None:
        assert item.source is not None
        companions, channels = item.listed.files() if item.listed else ({}, ())
        job = Job(item.name, item.source, recipe, self.folder, companions, channels)
        outcome = job.run()
        if outcome.status == "failed":
            record_failure(job, outcome, over_labels=False)

    def _measure(self, records: Records, item: Item) -> None:
        """Bring an input's rows, quality and thumbnail up to date in its record."""
        record = records.read(item.name)
        if record is not None and self._is_up_to_date(records, item, record):
            return
        image = item.read_image(records)
        before = self._register(records, item, image)
        record = before.model_copy()
        record.measured = digest_with_classes(self.folder / record.output)
        stored = item.read_labels(records, image)
        if stored.state.problem == "changed":
            return
        record.quality = dict(record.quality or image_quality(image.scan))
        shown = np.broadcast_to(np.uint8(0), image.scan.shape)
        classes = {}
        if stored.scan is None:
            record.rows = []
            record.objects = ""
        else:
            labels = on_image(stored.scan, image.scan)
            if record.measured != before.measured or not record.job:
                measure_again(
                    self.folder,
                    record,
                    replace(labels, label_kind=stored.scan.label_kind),
                    image.scan,
                )
            if lacks_locations(record):
                _locate_lesions(records, record, labels, image.scan)
            record.quality |= class_quality(image.scan, labels, record.quality.get("noise", 0))
            shown = labels.data
            classes = {**read_colours(self.folder / record.output), **labels.classes}
        record.thumbnail = thumbnail_text(image.scan, shown, classes)
        with records.locked():
            # If the record has changed in the meantime, a batch has made new labels and measured
            # them.
            if records.read(item.name) == before:
                records.write(item.name, record)
        item.update_from(records, record)

    def _is_up_to_date(self, records: Records, item: Item, record: Record) -> bool:
        """Return whether a record's measurements and thumbnail describe the current files."""
        is_elsewhere = item.given is not None and not (self.folder / record.output).exists()
        is_complete = record.quality is not None and bool(record.thumbnail)
        is_same_image = record.stamp == item.stamp
        return is_complete and is_same_image and not is_elsewhere and records.is_measured(record)


def _locate_lesions(records: Records, record: Record, labels: io.Scan, image: io.Scan) -> None:
    """Run the method again to find each lesion's location. If it fails, leave them blank."""
    with suppress(SegscopeError), noting():
        recipe = records.read_recipe(record.recipe) or io.Recipe(record.method)
        result = RecipeRun(image, (), _t1_argument(records, record)).through(_up_to_main(recipe))
        record.objects = with_locations(record.objects or "", result.table_of(labels.data))


def _t1_argument(records: Records, record: Record) -> dict[str, Any]:
    """Return the T1 that a record was made with, as an argument, unless it is gone or changed."""
    partner = record.partners.get("t1")
    source = records.find_source(partner) if partner else None
    if partner is None or source is None or records.content_now(source) != partner.content:
        return {}
    return {"t1": source.read()}


def _up_to_main(recipe: io.Recipe) -> tuple[io.Step, ...]:
    """Return a recipe's steps up to and including its main method."""
    return recipe.steps[: recipe.steps.index(recipe.main) + 1]


@contextmanager
def _noting_read_errors(item: Item) -> Iterator[None]:
    """Store any error of the block in the item, and raise it again without private names."""
    try:
        yield
    except (InUseError, progress.Cancelled):
        raise
    except Exception as error:
        item.note_read_error(error_message(error))
        raise SegscopeError(item.read_error) from error
    item.read_error = ""
