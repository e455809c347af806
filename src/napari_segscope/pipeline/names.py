"""The names of a recipe's results, which are known before it runs.

The current labels are those that the next step gets. A step that is set aside only stores its
labels under a name, and leaves the current labels as they are.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

from napari_segscope.catalog import Takes
from napari_segscope.core.errors import SegscopeError
from napari_segscope.pipeline.step import Step


@dataclass
class ResultNames:
    """The results that exist after some steps. The empty name is that of unnamed labels."""

    current: str = ""
    """The name of the current labels, which the next step gets."""
    sources: dict[str, set[str]] = field(default_factory=dict)
    """For each result, the names of the other results that it was made from."""

    @classmethod
    def after(cls, steps: Sequence[Step]) -> Self:
        """Return the names after these steps. A step that asks for a missing result is an error."""
        names = cls()
        for step in steps:
            names.follow(step)
        return names

    @property
    def kept(self) -> list[str]:
        """Return the names of the results that are kept beside the current labels."""
        return [name for name in self.sources if name not in ("", self.current)]

    def name_for_input(self, step: Step) -> str:
        """Return the name that a step gives to unnamed labels, as `grow_cells` gives "nuclei"."""
        name = step.entry.input_name
        takes_unnamed = not self.current and step.entry.first not in step.uses
        return name if takes_unnamed and "" in self.sources and name not in self.sources else ""

    def follow(self, step: Step) -> str:
        """Take account of one more step, and return the name of its labels."""
        for wanted in step.uses.values():
            if wanted not in self.sources:
                known = ", ".join(filter(None, self.sources))
                advice = f"choose from {known}" if known else "give an earlier step that name"
                raise SegscopeError(f"No step before {step.method} is named {wanted!r}; {advice}.")
        if not step.entry.gives_labels:
            return ""
        given_name = self.name_for_input(step)
        if given_name:
            self.sources[given_name] = self.sources.pop("")
            self.current = given_name
        used = set(step.uses.values())
        input_name = ""
        if step.entry.takes is Takes.LABELS:
            input_name = step.uses.get(step.entry.first, self.current)
            used.add(input_name)
        if step.labels_as:
            used.add(self.current)
        # A step that refines labels keeps the name of those labels.
        name = step.name or step.entry.result_name or input_name
        if step.aside and name in ("", self.current):
            raise SegscopeError(f"{step.method} is set aside, so give it a name of its own.")
        if step.aside and not self.sources:
            raise SegscopeError(f"{step.method} is set aside, so put it after the main steps.")
        ancestors = used.union(*(self.sources.get(each, ()) for each in used))
        self.sources[name] = ancestors - {name, ""}
        if not step.aside:
            self.current = name
        return name
