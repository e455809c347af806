"""Reading and writing the records, verdicts and recipes that a study's folder stores.

A record describes one input and its labels. A verdict is a reviewer's decision on those labels.
"""

import json
import shutil
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from napari_segscope import io
from napari_segscope.core.errors import SegscopeError
from napari_segscope.io import formats, migrations
from napari_segscope.io.digests import digest_of_files, digest_of_text, stamp_of_files
from napari_segscope.io.label_store import KEPT, digest_with_classes
from napari_segscope.io.recipes import recipe_text
from napari_segscope.io.source import files_under
from napari_segscope.study.batch.input_locator import InputLocator
from napari_segscope.study.batch.record_fields import Record
from napari_segscope.study.batch.verdicts import Verdict

FOLDER = ".segscope"
"""The hidden folder, inside a batch's output folder, that holds the records."""
# Parsing, migrating or validating a damaged file may raise any of these.
_PARSING_ERRORS = (ValueError, KeyError, TypeError, AttributeError)


class InUseError(SegscopeError):
    """Somebody has the input open in Review."""


def objects_path(out: Path, name: str) -> Path:
    """Return the path of a record's `objects_file`."""
    return out / FOLDER / "objects" / Path(name).name


class Records(InputLocator):
    """The records and verdicts of one folder. Each is a file, named by the NAME in `NAME_labels`.

    An instance caches what it has seen of the inputs' folders, so make a new one for each task.
    """

    def __init__(self, out: Path) -> None:
        super().__init__(out)
        self.review_folder = out / FOLDER / "review"
        # The last record is cached, because a record with many objects is megabytes long and is
        # read each time its labels are saved.
        self._last_read: tuple[object, Record] | None = None

    def names(self) -> list[str]:
        """Return every name that has a record or a verdict."""
        files = [*(self.out / FOLDER).glob("*.json"), *self.review_folder.glob("*.json")]
        return sorted({path.stem for path in files})

    def read(self, name: str) -> Record | None:
        """Return the record of a name. An output without a record counts as the user's own file."""
        path = self.out / FOLDER / f"{name}.json"
        try:
            key = name, stamp_of_files([path])
            if self._last_read is None or self._last_read[0] != key:
                stored = migrations.batch_record(json.loads(path.read_bytes()), self.out)
                self._last_read = key, Record.model_validate(stored)
        except (OSError, *_PARSING_ERRORS):
            return self._rebuild(name)
        return self._last_read[1].model_copy()

    def without_thumbnails(self) -> dict[str, Record]:
        """Return every record by its name, without thumbnails so that thousands fit in memory."""
        records = {}
        for name in self.names():
            record = self.read(name)
            if record is not None:
                records[name] = record.model_copy(update={"thumbnail": ""})
        return records

    def write(self, name: str, record: Record) -> None:
        """Store a record."""
        with io.atomic_path(self.out / FOLDER / f"{name}.json") as draft:
            draft.write_text(record.model_dump_json(), encoding="utf-8")

    def read_verdict(self, name: str, record: Record | None) -> Verdict:
        """Return the stored verdict. A damaged verdict is an error, and never counts as absent."""
        try:
            stored = json.loads(self._verdict_path(name).read_bytes())
            image = record.content if record else ""
            return Verdict.model_validate(migrations.verdict(stored, image))
        except FileNotFoundError:
            return Verdict()
        except (OSError, *_PARSING_ERRORS) as error:
            raise SegscopeError(
                f"The review of {name} is damaged or from a later release; update napari-segscope, "
                f"or delete {FOLDER}/review/{name}.json to review it again."
            ) from error

    def write_verdict(self, name: str, verdict: Verdict) -> None:
        """Store a verdict."""
        with io.atomic_path(self._verdict_path(name)) as draft:
            draft.write_text(verdict.model_dump_json(), encoding="utf-8")

    def pin_verdict(self, name: str, record: Record) -> None:
        """Write the image's digest into an old verdict, before its record gets another image."""
        with suppress(SegscopeError):
            if self._verdict_path(name).exists():
                self.write_verdict(name, self.read_verdict(name, record))

    def first_labels_path(self, output: Path) -> Path:
        """Return the path at which Review keeps the original labels after a correction."""
        return self.review_folder / "first" / output.name

    def _verdict_path(self, name: str) -> Path:
        return self.review_folder / f"{name}.json"

    def _rebuild(self, name: str) -> Record | None:
        """Rebuild a lost record from its verdict, so that the verdict still finds its input."""
        if not self._verdict_path(name).exists():
            return None
        verdict = Verdict()
        with suppress(SegscopeError):
            verdict = self.read_verdict(name, None)
        files = [path for path in files_under(self.out) if formats.suffix_of(path)]
        own = [path for path in files if formats.stem_of(path) == f"{name}_labels"]
        seen = (path for path in files if digest_of_files([path]) == verdict.labels)
        output = own[0] if own else next(seen, self.out / f"{name}_labels.tif")
        return Record(
            source="",
            output=output.relative_to(self.out).as_posix(),
            content=verdict.image,
            is_by_hand=True,
            is_private=not own,
        )

    def keep_recipe(self, recipe: io.Recipe) -> str:
        """Store a recipe with a copy of any model, to run it again later. Return its digest."""
        digest = digest_of_text(recipe_text(recipe))
        path = self._recipe_path(digest)
        if not path.exists():
            io.write_recipe(path, recipe, copy_models=True)
        return digest

    def read_recipe(self, digest: str) -> io.Recipe | None:
        """Return the recipe with this digest, if it was stored."""
        path = self._recipe_path(digest)
        return io.read_recipe(path) if path.exists() else None

    def _recipe_path(self, digest: str) -> Path:
        return self.out / FOLDER / "recipes" / f"{digest[:16]}.toml"

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Lock the folder, so that other batches into it wait."""
        (self.out / FOLDER).mkdir(parents=True, exist_ok=True)
        with FileLock(self.out / FOLDER / "lock"):
            yield

    def hold(self, name: str) -> FileLock:
        """Lock an input against reviewers and batches, until release or the end of the process."""
        lock = FileLock(self.review_folder / "locks" / name, thread_local=False)
        try:
            lock.acquire(blocking=False)
        except Timeout:
            raise InUseError(f"Somebody else has {name} open.") from None
        return lock

    def is_measured(self, record: Record) -> bool:
        """Return whether a record's rows describe its labels as they are now."""
        if record.objects_file:
            objects_file = objects_path(self.out, record.objects_file)
            if not zipfile.is_zipfile(objects_file):
                return False
        return record.measured == digest_with_classes(self.out / record.output)

    def knows_labels(self, name: str, record: Record) -> bool:
        """Return whether the labels are as a batch or Review last saw them, or never existed."""
        output = self.out / record.output
        if not output.exists():
            return not record.written
        known = {record.written}
        with suppress(SegscopeError):
            known.add(self.read_verdict(name, record).labels)
        return digest_of_files([output]) in known or self.is_measured(record)

    def sweep_drafts(self, record: Record) -> None:
        """Delete what a killed run had written of an output, which may be gigabytes."""
        output = self.out / record.output
        for hidden in output.parent.glob(f"{FOLDER}-*"):
            if (hidden / output.name).exists():
                shutil.rmtree(hidden, ignore_errors=True)

    def outputs(self) -> set[Path]:
        """Return the files that batches have written here, or moved to `kept/`."""
        names = self.names()
        kept = (self.out / KEPT).glob("*_labels_*") if names else ()
        records = filter(None, map(self.read, names))
        return {*kept, *(self.out / output for record in records for output in record.outputs)}
