"""One input of a batch, from its files to its labels and its record, on any worker."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from napari_segscope import io
from napari_segscope.core import progress
from napari_segscope.core.declare import __version__, add_notes
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.kinds import NUMBERING_KINDS, Kind, LabelClass
from napari_segscope.core.lazy import is_lazy
from napari_segscope.core.notes import note, noting
from napari_segscope.core.resuming import keeping_tiles
from napari_segscope.core.text import error_message
from napari_segscope.geometry.binding import labels_on
from napari_segscope.geometry.grids import MisplacedError
from napari_segscope.geometry.resampling import resample_scan
from napari_segscope.io import formats, label_store, migrations
from napari_segscope.io.classes import read_colours
from napari_segscope.io.digests import digest_of_files, digest_of_text
from napari_segscope.io.recipes import recipe_text
from napari_segscope.io.tile_folder import TileFolder
from napari_segscope.measure.slides import is_slide
from napari_segscope.pipeline.dab_scoring import dab_threshold_of, with_dab_scoring
from napari_segscope.pipeline.runner import RecipeRun
from napari_segscope.study.batch.derivatives import move_output
from napari_segscope.study.batch.extra_results import lacks_kept, write_kept
from napari_segscope.study.batch.inputs import without_folders
from napari_segscope.study.batch.naming import free_name
from napari_segscope.study.batch.object_classes import rescore
from napari_segscope.study.batch.pairing import PARTNER_ROLES
from napari_segscope.study.batch.records import (
    FOLDER,
    InUseError,
    Partner,
    Record,
    Records,
    content_of,
    size_of,
    stamp_of,
)
from napari_segscope.study.batch.replacing import (
    has_classified_objects,
    replace_output,
    with_users_classes,
)
from napari_segscope.study.batch.rows import (
    HEAD_METHODS,
    Segmented,
    measure_again,
    measure_slide,
    thumbnail_text,
    with_locations,
)
from napari_segscope.study.batch.state import state_or_broken
from napari_segscope.study.quality import Figures, image_quality


@dataclass(frozen=True)
class Outcome:
    """What became of one input."""

    name: str
    """The NAME of its output, which is its own name unless another input has that too."""
    status: Literal["done", "skipped", "failed"]
    output: Path | None = None
    message: str = ""
    private: bool = False
    """The message is for the screen alone: it may quote a header or a name of a patient."""
    planned_name: str = ""
    """Set if another batch took the name that it was to have."""
    quality: Figures = field(default_factory=dict, compare=False)
    """Of an image that could be read but not labelled, perhaps because it is damaged."""
    is_reviewers: bool = False
    """It was skipped because its labels were accepted, drawn or open in Review."""

    @property
    def public_message(self) -> str:
        """The message as a file may hold it."""
        return "Run it again to see why." if self.private else self.message


@dataclass(frozen=True)
class _Contents:
    """The digests of a job's files, and the fields by which a record knows its image."""

    digests: list[str]
    record_fields: dict[str, Any]
    partners: dict[str, Partner]

    def has_other_partner(self, record: Record, role: str) -> bool:
        """Whether a record was made with another file in this role, or one of them has none."""
        earlier = record.partners.get(role)
        now = self.partners.get(role)
        return (earlier and earlier.content) != (now and now.content)

    @property
    def image(self) -> str:
        return self.digests[0]


@dataclass(frozen=True)
class Job:
    """An input with all that it needs."""

    name: str
    source: io.Source
    recipe: io.Recipe
    out: Path
    companions: Mapping[str, io.Source]
    """By parameter name, and "truth"."""
    channels: tuple[io.Source, ...] = ()
    match: bool = False
    earlier_place: str | None = None
    """The `source` of its record when it was planned, which differs if the input has moved."""
    derivative: str = ""
    """Where its labels go in a folder of BIDS derivatives."""

    @property
    def is_zarr(self) -> bool:
        """Whether it is read and written block by block."""
        return formats.is_zarr(self.source.path)

    @property
    def is_spread(self) -> bool:
        """Whether a cluster should share its tiles among the workers, and not give it to one."""
        if formats.suffix_of(self.source.path) not in formats.TIFF:
            return self.is_zarr
        from napari_segscope.io.tiff import reading

        # Its own run will tell what is wrong with a file.
        with suppress(SegscopeError):
            return reading.is_slide(self.source.path)
        return False

    @property
    def sources(self) -> list[io.Source]:
        """The input, its companions and its further channels."""
        return [self.source, *self.companions.values(), *self.channels]

    @property
    def _roles(self) -> list[str]:
        return [*self.companions, *["channel"] * len(self.channels)]

    def run(self) -> Outcome:
        """Make the labels unless they are up to date. Any fault is told in the outcome."""
        try:
            return self._run()
        except progress.Cancelled:
            raise
        except InUseError:
            return self._left_to_review(
                Records(self.out).read(self.name), "It is open in Review; kept."
            )
        except Exception as error:
            # Our own messages name no patient, but another library's may quote anything.
            is_private = any(each.is_private for each in self.sources)
            private = is_private and not isinstance(error, SegscopeError)
            return replace(
                self.failure(error_message(error)), private=private, quality=self._quality()
            )

    def failure(self, message: str) -> Outcome:
        """The outcome of a fault."""
        return Outcome(self.name, "failed", None, without_folders(message, self.sources))

    def record_failure(self, outcome: Outcome, *, over_labels: bool) -> Outcome:
        """Store why it failed, for the tables and for Review. The outcome may get another name.

        An input that has earlier labels is marked only `over_labels`, and an accepted one never.
        """
        records = Records(self.out)
        content = records.content_now(self.source)
        if content is None:
            return outcome
        with suppress(SegscopeError, OSError), records.locked():
            name, record = self._own_record(records)
            if record is None or not (self.out / record.output).exists():
                if record is not None:
                    records.pin_verdict(name, record)
                fields = self._image_fields(content, stamp_of(self.source))
                record = Record(output=self.derivative or f"{name}_labels.tif", **fields)
                record.quality = outcome.quality or None
            elif not over_labels or self._is_accepted(record, content):
                return outcome
            record.failure = outcome.public_message
            records.write(name, record)
            return self._under(name, outcome)
        return outcome

    def recogniser(self) -> Callable[[Record], bool]:
        """What tells whether a record was made from this input's content, wherever that lay."""
        try:
            contents = self._contents()
        except OSError:
            # Its own run will report this.
            return lambda _: False
        first_jobs = self._job_digests(migrations.FIRST_RELEASE, contents)
        return lambda record: record.content == contents.image or record.job in first_jobs

    def _run(self) -> Outcome:
        records = Records(self.out)
        contents = self._contents()
        before = records.read(self.name)
        if before is None or not self._owns(before):
            return self._make(contents)
        if not before.job:
            records.sweep_drafts(before)
        if not (self.out / before.output).exists():
            return self._make(contents)
        if self.derivative not in ("", before.output) and before.output.endswith(".nii.gz"):
            with self._kept_from_review(records), records.locked():
                move_output(records, self.name, before, self.derivative)
            before.output = self.derivative
        output = self.out / before.output
        if before.is_by_hand:
            return self._left_to_review(before, self._protection(before, contents))
        if before.job in self._job_digests(before.version, contents):
            is_edited = before.written != digest_of_files([output])
            # A new release is no reason to displace a correction.
            if is_edited and _opens(output):
                return self._keep(before, contents, "Edited since; kept, and measured.")
            if not is_edited and before.version == __version__:
                return self._keep(before, contents, "")
        protection = self._protection(before, contents)
        if not protection and self._needs_only_scoring(before, contents):
            return self._rescore(before, contents)
        if not protection:
            return self._make(contents)
        if contents.has_other_partner(before, "lesions"):
            protection += " They were made with other lesions, or none; flag them to start anew."
        elif before.recipe in map(digest_of_text, self._recipe_texts()):
            return self._keep(before, contents, protection)
        records.write(self.name, before.model_copy(update=contents.record_fields))
        return self._left_to_review(before, protection)

    def _needs_only_scoring(self, before: Record, contents: _Contents) -> bool:
        """Whether a person has worked on the objects, and only the threshold for DAB is another."""
        earlier = None
        with suppress(SegscopeError):
            earlier = Records(self.out).read_recipe(before.recipe)
        if earlier is None or not before.objects or before.objects_file:
            return False
        threshold = dab_threshold_of(earlier.steps)
        if threshold == dab_threshold_of(self.recipe.steps):
            return False
        as_before = replace(self, recipe=io.Recipe(with_dab_scoring(self.recipe.steps, threshold)))
        if before.job not in as_before._job_digests(before.version, contents):
            return False
        output = self.out / before.output
        is_edited = before.written != digest_of_files([output])
        return (is_edited or has_classified_objects(output, before)) and _opens(output)

    def _rescore(self, before: Record, contents: _Contents) -> Outcome:
        records = Records(self.out)
        with noting():
            image = RecipeRun(self.source.read(), [each.read() for each in self.channels], {}).image
        with self._kept_from_review(records):
            # A reviewer may have accepted the labels while the image was read.
            protection = self._protection(before, contents)
            if protection:
                return self._left_to_review(before, protection)
            threshold = dab_threshold_of(self.recipe.steps)
            before.named = rescore(self.out / before.output, image, threshold)
            before.job = self._job_digests(before.version, contents)[0]
        message = "Its corrections and classes were kept, and scored anew."
        return replace(self._keep(before, contents, message), status="done")

    def _owns(self, record: Record) -> bool:
        """A record of this name may be another batch's, made since this one was planned."""
        return record.source in (self.earlier_place, Records(self.out).identity(self.source))

    def _own_record(self, records: Records) -> tuple[str, Record | None]:
        """Its name, which is another if a batch has taken that meanwhile, and its record."""
        record = records.read(self.name)
        if record is None or self._owns(record):
            return self.name, record
        return free_name(records, self.source, self.name), None

    def _is_accepted(self, record: Record, content: str) -> bool:
        state = state_or_broken(Records(self.out), self.name, record, content)
        return state.verdict.status == "accepted"

    def _protection(self, record: Record, contents: _Contents) -> str:
        """Why no batch may replace a record's labels; empty if it may."""
        if not (self.out / record.output).exists():
            return ""
        if record.is_by_hand:
            return "Its labels came from Review; kept."
        if self._is_accepted(record, contents.image):
            return "Its labels were accepted in Review; kept."
        return ""

    def _left_to_review(self, record: Record | None, message: str) -> Outcome:
        output = None if record is None else self.out / record.output
        return Outcome(self.name, "skipped", output, message, is_reviewers=True)

    def _under(self, name: str, outcome: Outcome) -> Outcome:
        return outcome if name == self.name else replace(outcome, name=name, planned_name=self.name)

    def _keep(self, before: Record, contents: _Contents, message: str) -> Outcome:
        """Leave labels that this recipe made where they are, and bring their record up to date."""
        records = Records(self.out)
        changes = {"given": self._roles, "failure": "", "recipe": records.keep_recipe(self.recipe)}
        record = before.model_copy(update=contents.record_fields | changes)
        record.partners = contents.partners
        lacks_objects = before.objects is None and any("regions" in row for row in before.rows)
        is_incomplete = before.is_partial or before.quality is None or before.warnings is None
        is_incomplete |= before.head is None and self.recipe.method in HEAD_METHODS
        has_new_file = "truth" in self.companions and "truth" not in before.given
        has_new_file |= contents.has_other_partner(before, "t1")
        is_unmeasured = is_incomplete or lacks_objects or not records.is_measured(before)
        lacks_results = lacks_kept(records, before, self.recipe)
        if is_unmeasured or has_new_file or lacks_results:
            made = self._segment()
            self._measure_file(record, made)
            if lacks_results:
                set_aside = write_kept(
                    records, self.name, record, before.kept, made, self.recipe, only_missing=True
                )
                message = " ".join([message, *set_aside])
        if record != before:
            records.write(self.name, record)
        said = " ".join([*(record.warnings or ()), message]).strip()
        return Outcome(self.name, "skipped", self.out / record.output, said)

    def _make(self, contents: _Contents) -> Outcome:
        records = Records(self.out)
        job_digest = self._job_digests(__version__, contents)[0]
        tiles = self.out / FOLDER / "tiles" / digest_of_text(self.name)[:16]
        with keeping_tiles(TileFolder(tiles / job_digest[:16])):
            made = self._segment()
        labels = made.result.labels
        classes = made.result.named_classes
        record = Record(
            output="", version=__version__, method=self.recipe.method, **contents.record_fields
        )
        record.given = self._roles
        record.partners = contents.partners
        # This comes first, so that a reference that cannot be scored leaves no output.
        # A slide's rows go to a file that is named after its output, so they must wait for that.
        is_measured_first = not is_lazy(labels) and not is_slide(made.scan)
        if is_measured_first:
            self._measure(record, made, labels, classes)
        progress.report("Saving")
        with self._kept_from_review(records):
            with records.locked():
                name, before = self._own_record(records)
                # A reviewer may have saved or accepted the labels while the new ones were made.
                protection = self._protection(before, contents) if before else ""
                if protection:
                    return self._left_to_review(before, protection)
                suffix = ".zarr" if self.is_zarr else made.scan.labels_suffix
                record.output = self.derivative or f"{name}_labels{suffix}"
                self._claim(name, record, before)
            classes = with_users_classes(classes, self.out / record.output, before)
            labelled = made.scan.with_labels(labels, made.result.kind, classes)
            kept = replace_output(records, name, record, before, labelled)
            kept += write_kept(
                records, name, record, before.kept if before else {}, made, self.recipe
            )
            record.named = {label: each.name for label, each in made.result.named_classes.items()}
            if not is_measured_first or classes != made.result.named_classes:
                records.write(name, record)
                # The file is measured, so as not to label it all twice.
                self._measure_file(record, made)
            record.recipe = records.keep_recipe(self.recipe)
            record.job = job_digest
            records.write(name, record)
        # This takes the tiles of any abandoned run with other settings too.
        TileFolder(tiles).delete()
        said = " ".join([*(record.warnings or ()), *kept])
        return self._under(name, Outcome(self.name, "done", self.out / record.output, said))

    def _kept_from_review(self, records: Records) -> ExitStack:
        """Keep reviewers from this input until the block ends."""
        locks = ExitStack()
        if records.review_folder.exists():
            locks.callback(records.hold(self.name).release)
        return locks

    def _claim(self, name: str, record: Record, before: Record | None) -> None:
        """Store the record unfinished, so that neither another batch nor a kill takes its name."""
        records = Records(self.out)
        unfinished = record.model_copy(update={"rows": [], "objects": None})
        if before is not None:
            records.pin_verdict(name, before)
            # Until they are replaced, the labels on disk are those of the earlier image.
            earlier = before.model_dump(include={"written", "named", "content", "size", "stamp"})
            unfinished = unfinished.model_copy(update=earlier | {"kept": before.kept})
        records.write(name, unfinished)

    def _measure(
        self, record: Record, made: Segmented, labels: Any, classes: Mapping[int, LabelClass]
    ) -> None:
        names = {label: each.name for label, each in classes.items() if each.name}
        if made.result.kind is Kind.OBJECTS and is_slide(made.scan):
            measure_slide(self.out, record, made.scan.with_labels(labels), made.image)
            record.rows = [row | made.scores(labels) for row in record.rows]
        else:
            objects = made.objects(labels, self.recipe.main.parameters.get("stack_axis"))
            record.objects = "" if objects is None else objects.to_csv(index=False)
            if record.objects and self.recipe.method == "lesions":
                # Only the method's own table knows where each lesion lies.
                record.objects = with_locations(record.objects, made.result.table_of(labels))
                objects = None
            record.rows = made.rows(labels, names, match=self.match, objects=objects)
            record.objects_file = ""
        record.head = made.head() if self.recipe.method in HEAD_METHODS else None
        record.quality = made.quality(labels, classes)
        record.thumbnail = thumbnail_text(made.scan, labels, classes)
        record.warnings = list(made.result.report.get("notes", ()))

    def _measure_file(self, record: Record, made: Segmented) -> None:
        output = self.out / record.output
        record.measured = label_store.digest_with_classes(output)
        saved = io.read(output)
        classes = {**read_colours(output), **saved.classes}
        labels = labels_on(saved, made.scan)
        self._measure(record, made, labels, classes)
        are_numbered = {
            kind in NUMBERING_KINDS for kind in (made.result.kind, saved.label_kind) if kind
        }
        # A reviewer may have put labels of another kind in their place, which need other rows.
        if len(are_numbered) > 1:
            labelled = made.scan.with_labels(labels, saved.label_kind, saved.classes)
            measure_again(self.out, record, labelled, made.image)
        record.is_partial = False

    def _segment(self) -> Segmented:
        with noting() as of_reading:
            scan = self.source.read()
            if self.derivative and scan.kind != "scan":
                raise SegscopeError("BIDS derivatives are for scans with an orientation.")
            given = {role: each.read() for role, each in self.companions.items()}
            if "lesions" in given:
                given["lesions"] = _placed_by_header(given["lesions"], scan)
            run = RecipeRun(scan, [each.read() for each in self.channels], given)
        result = run.through(self.recipe.steps)
        with noting() as notes:
            truth, mask = (run.given.get(role) for role in ("truth", "mask"))
            truth, mask = (each and labels_on(each, scan) for each in (truth, mask))
        add_notes(result, of_reading + notes)
        if mask is None and self.recipe.non_zero_mask:
            channels = self.recipe.main.channels
            mask = (run.image.channels(channels) if channels else run.image).non_zero
        return Segmented(scan, run.image, result, truth, mask)

    def _quality(self) -> Figures:
        try:
            with noting():
                return image_quality(self.source.read())
        except progress.Cancelled:
            raise
        except Exception:
            # The outcome tells of the first fault.
            return {}

    def _contents(self) -> _Contents:
        # The stamp is taken first, so that a file that changes while it is read does not match it.
        stamp = stamp_of(self.source)
        digests = [content_of(each) for each in self.sources]
        records = Records(self.out)
        partners = {
            role: Partner(**records.whereabouts(source), content=digest)
            for (role, source), digest in zip(self.companions.items(), digests[1:], strict=False)
            if role in PARTNER_ROLES
        }
        return _Contents(digests, self._image_fields(digests[0], stamp), partners)

    def _image_fields(self, content: str, stamp: str) -> dict[str, Any]:
        place = Records(self.out).whereabouts(self.source)
        return place | {"content": content, "size": size_of(self.source), "stamp": stamp}

    def _recipe_texts(self) -> list[str]:
        return migrations.recipe_spellings(recipe_text(self.recipe))

    def _job_digests(self, version: str, contents: _Contents) -> list[str]:
        """Of the version, the recipe and the inputs. The first is that of a new record."""
        rest = str(self.match), *self.companions, *contents.digests
        return [digest_of_text(version, text, *rest) for text in self._recipe_texts()]


def _placed_by_header(lesions: io.Scan, scan: io.Scan) -> io.Scan:
    """Lesions come from another scan, so one shape in two places is no sign of a faulty header."""
    try:
        return scan.with_labels(labels_on(lesions, scan))
    except MisplacedError:
        note(f"{lesions.name} was resampled by its header onto the grid of {scan.name}.")
        return resample_scan(lesions, scan, blend=False)


def _opens(path: Path) -> bool:
    try:
        io.read(path)
    except SegscopeError:
        return False
    return True
