"""Reorders the axes of a file to those of a `Scan`: time, channels, space, then RGB samples."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

from napari_segscope.core.errors import shape_text
from napari_segscope.core.parameters import Array
from napari_segscope.io.errors import unsupported_error

_ORDER = "TCZYXS"


@dataclass(frozen=True)
class Axes:
    """The meaning of a file's axes, as letters of TCZYXS. S is the RGB or RGBA samples."""

    stored: str
    """A letter for each axis of the file, or "-" for an axis of length 1 that is dropped."""
    kept: str
    """The letters of the axes of the `Scan`, in their order."""

    @classmethod
    def of(cls, letters: str, shape: tuple[int, ...], path: Path, always: str = "YX") -> Self:
        """Interpret a file's axis letters. Axes of length 1 are dropped unless listed in `always`.

        An axis with an unknown letter is taken as Z. If there are two, the first is taken as T.
        """
        stored = []
        for letter, length in zip(letters, shape, strict=True):
            stored.append(letter if length > 1 or letter in always else "-")
        free = [letter for letter in "ZT" if letter not in stored]
        for axis in reversed(range(len(stored))):
            if stored[axis] not in f"{_ORDER}-" and free:
                stored[axis] = free.pop(0)
        kept = "".join(letter for letter in _ORDER if letter in stored)
        if len(kept) + stored.count("-") < len(stored) or {"C", "S"} <= set(kept):
            raise unsupported_error(
                path,
                f"the axes {letters} ({shape_text(shape)})",
                "save it with at most one axis each for time, depth and channels",
            )
        return cls("".join(stored), kept)

    @property
    def space(self) -> str:
        """The spatial axes that are kept."""
        return "".join(letter for letter in self.kept if letter in "ZYX")

    @property
    def channel_axis(self) -> int | Literal["auto"] | None:
        """The `channel_axis` of the `Scan`."""
        if "S" in self.kept:
            return "auto"
        return self.kept.index("C") if "C" in self.kept else None

    def arranged(self, data: Array) -> Array:
        """Return a view of the file's array with the kept axes, in their order."""
        present = self.stored.replace("-", "")
        if present != self.stored:
            data = data[tuple(0 if letter == "-" else slice(None) for letter in self.stored)]
        if present == self.kept:
            return data
        return data.transpose([present.index(letter) for letter in self.kept])
