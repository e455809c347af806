"""From a file's axes to those of a `Scan`: time, channels, space, and last a colour's samples."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

from napari_segscope.core.errors import shape_text
from napari_segscope.core.parameters import Array
from napari_segscope.io.errors import unsupported_error

_ORDER = "TCZYXS"


@dataclass(frozen=True)
class Axes:
    """A letter of TCZYXS for each axis of a file. S is red, green, blue and perhaps alpha."""

    stored: str
    kept: str
    """Those of the `Scan`, in its order. A lone time point, channel or slice loses its axis."""

    @classmethod
    def of(cls, letters: str, shape: tuple[int, ...], path: Path, always: str = "YX") -> Self:
        """Any other letter is an axis without a name: depth, or of two the first is time."""
        stored = [a if n > 1 or a in always else "-" for a, n in zip(letters, shape, strict=True)]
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
        """That of the `Scan`."""
        return "auto" if "S" in self.kept else self.kept.index("C") if "C" in self.kept else None

    def arranged(self, data: Array) -> Array:
        """A view of the file's array on the kept axes."""
        present = self.stored.replace("-", "")
        if present != self.stored:
            data = data[tuple(0 if letter == "-" else slice(None) for letter in self.stored)]
        return data if present == self.kept else data.transpose([*map(present.index, self.kept)])
