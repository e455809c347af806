"""Asks the user whether files are the channels of one site, and remembers the answer."""

from collections.abc import Sequence
from pathlib import Path

from napari_segscope.core.errors import SegscopeError

# An answer holds while the process runs, so that Start, Batch and Review do not each ask again.
_answers: dict[tuple[Path, tuple[str, ...]], bool] = {}


class AmbiguousChannelsError(SegscopeError):
    """Files may be the channels of one site or separate images, and a person must say which."""

    def __init__(self, files: Sequence[Path], channel_names: tuple[str, ...]) -> None:
        *others, last = (file.name for file in files)
        self.question = (
            f"Are {', '.join(others)} and {last} the channels of one image, or separate images?"
        )
        self._key = files[0].parent.resolve(), channel_names
        super().__init__(
            f"{self.question} Say which with --join-channels or --no-join-channels, or in Python "
            "with join_channels."
        )

    def answer(self, are_channels: bool) -> None:
        """Record the answer for all the files of this folder that have these channel words."""
        _answers[self._key] = are_channels


def answer_for(folder: Path, channel_names: tuple[str, ...]) -> bool | None:
    """Return the user's answer for a folder's files with these channel words, if there is one."""
    return _answers.get((folder.resolve(), channel_names))
