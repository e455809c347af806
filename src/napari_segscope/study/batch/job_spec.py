"""The description of one job of a batch, and the digests by which records recognise that job.

A job is the work of a batch on one input. A `Record` stores a digest of the recipe, the version and
the files of its job, so that a later batch can tell whether the labels are up to date.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from napari_segscope import io
from napari_segscope.core.errors import SegscopeError
from napari_segscope.io import formats, migrations
from napari_segscope.io.digests import digest_of_text
from napari_segscope.io.recipes import recipe_text
from napari_segscope.study.batch.naming import Recogniser, free_name
from napari_segscope.study.batch.pairing import PARTNER_ROLES
from napari_segscope.study.batch.record_fields import Partner, Record, content_of, size_of, stamp_of
from napari_segscope.study.batch.records import Records
from napari_segscope.study.batch.state import state_or_broken


@dataclass(frozen=True)
class InputDigests:
    """The digests of the files of one job."""

    files: list[str]
    """The digest of each of the job's sources, starting with the image."""
    record_fields: dict[str, Any]
    """The fields by which a record identifies the image."""
    partners: dict[str, Partner]

    @property
    def image(self) -> str:
        """The digest of the image."""
        return self.files[0]

    def has_other_partner(self, record: Record, role: str) -> bool:
        """Return whether the file in this role was added, removed or changed since a record.

        A partner is a file from another scan of the session. Its role is "lesions" or "t1".
        """
        earlier = record.partners.get(role)
        current = self.partners.get(role)
        if earlier is None or current is None:
            return earlier != current
        return earlier.content != current.content


@dataclass(frozen=True)
class JobSpec:
    """One input, with the files and settings that are needed to segment it."""

    name: str
    source: io.Source
    recipe: io.Recipe
    out: Path
    companions: Mapping[str, io.Source]
    """The other files, by the name of the method's parameter. The reference is under "truth"."""
    channels: tuple[io.Source, ...] = ()
    match: bool = False
    """Whether classes are paired with the classes of the reference before scoring."""
    earlier_place: str | None = None
    """The `source` of the record at planning. It is out of date if the input has moved."""
    derivative: str = ""
    """The path of the labels in a folder of BIDS derivatives."""

    @property
    def is_zarr(self) -> bool:
        """Whether the input is a Zarr store, which is read and written block by block."""
        return formats.is_zarr(self.source.path)

    @property
    def is_tiled(self) -> bool:
        """Whether the input is so large that its tiles should be shared among all workers."""
        if formats.suffix_of(self.source.path) not in formats.TIFF:
            return self.is_zarr
        from napari_segscope.io.tiff import reading

        # An unreadable file is reported when its job runs.
        with suppress(SegscopeError):
            return reading.is_slide(self.source.path)
        return False

    @property
    def sources(self) -> list[io.Source]:
        """The input, its companions and its further channels."""
        return [self.source, *self.companions.values(), *self.channels]

    @property
    def roles(self) -> list[str]:
        """The role of each companion and each further channel, for a record's `given`."""
        channel_roles = ["channel" for _ in self.channels]
        return [*self.companions, *channel_roles]

    def read_digests(self) -> InputDigests:
        """Read every file of the job, and return the digests."""
        # The stamp is taken first, so that a file that changes while it is read does not match it.
        stamp = stamp_of(self.source)
        files = [content_of(each) for each in self.sources]
        records = Records(self.out)
        partners = {}
        for (role, source), digest in zip(self.companions.items(), files[1:], strict=False):
            if role in PARTNER_ROLES:
                partners[role] = Partner(**records.location_fields(source), content=digest)
        return InputDigests(files, self.image_fields(files[0], stamp), partners)

    def image_fields(self, content: str, stamp: str) -> dict[str, Any]:
        """Return the fields by which a record identifies this job's image."""
        location = Records(self.out).location_fields(self.source)
        return location | {"content": content, "size": size_of(self.source), "stamp": stamp}

    def recipe_texts(self) -> list[str]:
        """Return the recipe as this release writes it, and then as earlier releases wrote it."""
        return migrations.recipe_spellings(recipe_text(self.recipe))

    def job_digests(self, version: str, digests: InputDigests) -> list[str]:
        """Return each value that a record's `job` may have. A new record gets the first value."""
        rest = (str(self.match), *self.companions, *digests.files)
        return [digest_of_text(version, text, *rest) for text in self.recipe_texts()]

    def recogniser(self) -> Recogniser:
        """Return a test of whether a record was made from this input's content, at any location."""
        try:
            digests = self.read_digests()
        except OSError:
            # An unreadable file is reported when its job runs.
            return lambda _: False
        # The first release did not record the image's digest, but included it in the job's digest.
        first_jobs = self.job_digests(migrations.FIRST_RELEASE, digests)
        return lambda record: record.content == digests.image or record.job in first_jobs

    def owns(self, record: Record) -> bool:
        """Return whether a record is this input's. Another batch may have taken the same name."""
        return record.source in (self.earlier_place, Records(self.out).identity(self.source))

    def name_and_record(self, records: Records) -> tuple[str, Record | None]:
        """Return the job's name and record, or a new name if another batch has taken the name."""
        record = records.read(self.name)
        if record is None or self.owns(record):
            return self.name, record
        return free_name(records, self.source, self.name), None

    def is_accepted(self, record: Record, content: str) -> bool:
        """Return whether a reviewer has accepted a record's labels on the image with `content`."""
        state = state_or_broken(Records(self.out), self.name, record, content)
        return state.verdict.status == "accepted"
