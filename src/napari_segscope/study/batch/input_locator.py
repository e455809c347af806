"""Finding and recognising the inputs of records, which hold digests in place of paths.

A path may name a patient, so a record describes its input in four other ways:

- The identity (`Record.source`) is the digest of the input's anchor, which is the one path that
  stands for all its files, relative to the output folder.
- The trail has a short hash of each name in that path, by which the path can be searched for.
- The content is the digest of the files' bytes.
- The stamp is a hash of the files' sizes, times and inodes, which is quick to check.
"""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from napari_segscope import io
from napari_segscope.core.errors import SegscopeError
from napari_segscope.io import formats
from napari_segscope.io.digests import digest_of_text
from napari_segscope.io.sites import Site, joined_sites, site_around
from napari_segscope.study.batch.record_fields import Partner, Record, content_of, stamp_of

# A record stores this many hex digits of the digest of each name in its input's path.
_HASH_DIGITS = 2


class InputLocator:
    """Identifies inputs by their content, and by their location relative to an output folder."""

    def __init__(self, out: Path) -> None:
        self.out = out
        self._folder_entries: dict[Path, dict[str, list[Path]]] = {}
        self._contents: dict[str, str] = {}

    def content_now(self, source: io.Source, record: Record | None = None) -> str | None:
        """Return the digest of an input's content, or None if the input is gone.

        The files are not read if their stamp matches the record's stamp.
        """
        if not source.path.exists():
            return None
        stamp = stamp_of(source)
        if record is not None and record.stamp == stamp:
            return record.content
        if stamp not in self._contents:
            try:
                self._contents[stamp] = content_of(source)
            except OSError:
                return None
        return self._contents[stamp]

    def is_for_another_image(self, record: Record, source: io.Source) -> bool:
        """Return whether an input is known to differ from the image that a record was made from."""
        if not record.content:
            return False
        content = self.content_now(source, record)
        return content is not None and content != record.content

    def location_fields(self, source: io.Source) -> dict[str, Any]:
        """Return the fields of a record that give the location of its input."""
        place = {"source": self.identity(source), "trail": self._trail(source)}
        return place | {"is_site": isinstance(source, Site)}

    def with_sites(
        self, sources: Sequence[io.Source], stored: Mapping[str, Record], join: bool | None
    ) -> list[io.Source]:
        """Join the channel files of each site, unless the records treat them as separate inputs.

        A site is one field of view with a file for each channel. `join` is the choice of the user,
        or None if the user has made none.
        """
        is_site = {record.source: record.is_site for record in stored.values()}
        contents = {record.content for record in stored.values() if record.is_site}

        def was_joined(site: Site) -> bool | None:
            """Return whether the records treat a site as one input, or None if they do not tell."""
            first, *others = (is_site.get(self.identity(each)) for each in site.members)
            if first is not None:
                return first
            if False in others:
                return False
            # The images may have been moved since.
            if contents and self.content_now(site) in contents:
                return True
            return None

        return joined_sites(sources, join, was_joined)

    def identity(self, source: io.Source) -> str:
        """Return the digest of an input's location, which survives moving the whole study."""
        return self._identity_of(source.anchor)

    def find_input(self, record: Record | Partner) -> Path | None:
        """Follow a record's trail, and return the anchor path at its end if that still exists."""
        places = [self.out] if record.trail else []
        for name_hash in record.trail:
            if name_hash == os.pardir:
                places = [places[0].parent]
            else:
                children: list[Path] = []
                for place in places:
                    children += self._entries_by_hash(place).get(name_hash, ())
                places = children
        return next((each for each in places if self._identity_of(each) == record.source), None)

    def find_source(self, record: Record | Partner) -> io.Source | None:
        """Return the scan at the location of a record's input, if there is one."""
        with suppress(OSError, SegscopeError):
            anchor = self.find_input(record)
            if anchor is None:
                return None
            if isinstance(record, Record) and record.is_site:
                return site_around(anchor)
            searched = anchor.parent if formats.is_dicom_file(anchor) else anchor
            for source in io.find_scans(searched):
                if self.identity(source) == record.source:
                    return source
        return None

    def _trail(self, source: io.Source) -> list[str]:
        """Hash each name in an input's path. A hash fits many names, and so reveals none."""
        parts = self._relative_path(source.anchor).parts
        is_on_another_drive = Path(*parts).is_absolute()
        if is_on_another_drive:
            return []
        return [part if part == os.pardir else _short_hash(part) for part in parts]

    def _entries_by_hash(self, folder: Path) -> dict[str, list[Path]]:
        """Return the entries of a folder, grouped by the short hashes of their names."""
        if folder not in self._folder_entries:
            entries = defaultdict(list)
            if folder.is_dir():
                for each in folder.iterdir():
                    entries[_short_hash(each.name)].append(each)
            self._folder_entries[folder] = entries
        return self._folder_entries[folder]

    def _identity_of(self, anchor: Path) -> str:
        return digest_of_text(str(self._relative_path(anchor)))

    def _relative_path(self, path: Path) -> Path:
        """Return a path relative to the output folder, unless it is on another drive."""
        return Path(os.path.relpath(path, self.out)) if path.anchor == self.out.anchor else path


def _short_hash(name: str) -> str:
    return digest_of_text(name)[:_HASH_DIGITS]
