"""Computes digests and stamps of files.

A digest is a hash of the content. A stamp is a cheap hash of the file system's metadata, which
shows that a file is unchanged and need not be read again.
"""

import hashlib
from collections.abc import Iterable, Iterator
from pathlib import Path

from napari_segscope.core import progress

# Finder and Explorer leave these files in any folder that is opened.
_FILE_MANAGER_FILES = ".DS_Store", "Thumbs.db", "desktop.ini"


def digest_of_text(*parts: str) -> str:
    """Return a digest of some texts."""
    return hashlib.sha256(ascii(parts).encode()).hexdigest()


def digest_of_files(paths: Iterable[Path]) -> str:
    """Return a digest of the contents of files and folders. Missing paths are ignored."""
    digests = []
    for file in _files_in(paths):
        with file.open("rb") as stream:
            digests.append(hashlib.file_digest(stream, "sha256").hexdigest())
    return digest_of_text(*digests)


def stamp_of_files(paths: Iterable[Path]) -> str:
    """Return a text that changes whenever one of the files is written, renamed or replaced.

    Size and modification time alone would miss two files of one archive that swap their names.
    """
    states = (file.stat() for file in _files_in(paths))
    facts = [(each.st_size, each.st_mtime_ns, each.st_ctime_ns, each.st_ino) for each in states]
    return digest_of_text(str(facts))[:16]


def _files_in(paths: Iterable[Path]) -> Iterator[Path]:
    for path in paths:
        for file in sorted(path.rglob("*")) if path.is_dir() else [path]:
            progress.checkpoint()
            if file.is_file() and file.name not in _FILE_MANAGER_FILES:
                yield file
