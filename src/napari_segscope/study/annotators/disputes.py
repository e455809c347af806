"""The record that is stored with each consensus, for the next run and for Review."""

from contextlib import suppress
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from napari_segscope import io
from napari_segscope.io.digests import digest_of_text
from napari_segscope.study.batch.records import FOLDER


class Dispute(BaseModel):
    """How much the annotators of one image disagreed, and the files of their consensus."""

    format: Literal[1] = 1
    output: str
    """The consensus's file, within the folder."""
    written: str
    """The digest of that file with its classes, as it was written."""
    disagreement: str
    """The file that shows where the annotators differ."""
    score: float
    """The mean pairwise score, from 0 for the most disputed to 1."""
    remark: str
    """That score in words, and who had no labels or empty ones."""

    def save(self, folder: Path) -> None:
        """Store this record in the folder of the consensus."""
        with io.atomic_path(_path(folder, self.output)) as draft:
            draft.write_text(self.model_dump_json(), encoding="utf-8")


def read_dispute(folder: Path, labels: Path) -> Dispute | None:
    """Return the record of a file of labels, if it was written as a consensus in this folder."""
    try:
        output = (labels.parent.resolve() / labels.name).relative_to(folder).as_posix()
        return Dispute.model_validate_json(_path(folder, output).read_bytes())
    except (OSError, ValueError):
        return None


def consensus_outputs(folder: Path) -> list[str]:
    """List the files of a folder that any run has written as a consensus."""
    outputs = []
    for path in _records_folder(folder).glob("*.json"):
        with suppress(OSError, ValueError):
            outputs.append(Dispute.model_validate_json(path.read_bytes()).output)
    return sorted(each for each in outputs if (folder / each).exists())


def holds_consensus(folder: Path) -> bool:
    """Return whether consensus labels have been written into a folder."""
    return _records_folder(folder).is_dir()


def _records_folder(folder: Path) -> Path:
    return folder / FOLDER / "consensus"


def _path(folder: Path, output: str) -> Path:
    return _records_folder(folder) / f"{digest_of_text(output)[:32]}.json"
