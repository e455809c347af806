"""A recipe run on files and folders."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from napari_segscope import catalog, io
from napari_segscope.core.errors import SegscopeError
from napari_segscope.study.cluster import run_on_cluster
from napari_segscope.study.companions import pair
from napari_segscope.study.job import KEPT, Job, Outcome
from napari_segscope.study.ledger import Ledger
from napari_segscope.study.steps import step
from napari_segscope.study.summary import Summary

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]


class Batch:
    """A planned batch. Making one lists and pairs the files; `run` does the work.

    Parameters
    ----------
    recipe
        The method and its settings.
    inputs
        Files and folders.
    out
        The folder for the labels, the table and the report.
    companions
        Files and folders to pair with the inputs by name, under "mask", "truth" or the name of
        another of the method's arrays.
    channels
        For each further channel, the files and folders that hold it.
    match
        Pair the classes with those of the reference before scoring, not id with id.
    """

    def __init__(
        self,
        recipe: io.Recipe,
        inputs: Paths,
        out: str | os.PathLike[str],
        *,
        companions: Mapping[str, Paths] | None = None,
        channels: Sequence[Paths] = (),
        match: bool = False,
    ) -> None:
        self.recipe, self.out = recipe, Path(out).expanduser().resolve()
        roles = {
            name: None for name, p in catalog.method(recipe.method).parameters.items() if p.pixels
        }
        for role in companions or ():
            catalog.lookup(roles | {"truth": None}, role, f"an input of {recipe.method}")
        if self.out.is_file():
            raise SegscopeError(f"{self.out.name} is a file; the output needs a folder.")
        self._ledger = Ledger(self.out)
        groups = {role: self._find(paths) for role, paths in (companions or {}).items()}
        channel_groups = [self._find(paths) for paths in channels]
        others = {s.path for group in (*groups.values(), *channel_groups) for s in group}
        found = self._find(inputs)
        sources = [s for s in found if s.path not in others] or found
        if not sources:
            raise SegscopeError("There is no scan or picture among the inputs.")
        groups = {role: _without(group, sources) for role, group in groups.items()}

        protected = [
            *others,
            *(file for source in sources for file in (source.path, *source.files)),
        ]
        names = self._ledger.assign(sources, protected)
        paired = {role: pair(sources, group, role) for role, group in groups.items()}
        paired_channels = [pair(sources, group, "channel") for group in channel_groups]
        self.sources = dict(zip(names, sources, strict=True))
        """Each input, by the NAME of its output."""
        self._planned: list[Job | Outcome] = []
        for index, (name, source) in enumerate(self.sources.items()):
            try:
                own = {role: _sure(each[index]) for role, each in paired.items()}
                more = tuple(_sure(each[index]) for each in paired_channels)
                self._planned.append(Job(name, source, recipe, self.out, own, more, match))
            except SegscopeError as error:
                self._planned.append(Outcome(name, "failed", message=str(error)))
        self.outcomes: list[Outcome] = []

    def _find(self, given: Paths) -> list[io.Source]:
        """The scans under some paths, less our own outputs where those lie among them."""
        listed = [given] if isinstance(given, str | os.PathLike) else given
        paths = [Path(each).expanduser() for each in listed]
        named = {path.resolve() for path in paths}
        ours = self._ledger.outputs() - named
        return [
            source
            for source in io.find_scans(paths)
            if source.path.resolve() not in ours
            and (source.path.resolve().parent != self.out / KEPT or source.path.resolve() in named)
        ]

    def __len__(self) -> int:
        return len(self._planned)

    def outcomes_as_they_come(self, scheduler: str | None = None) -> Iterator[Outcome]:
        """Work through the inputs, here or on the dask.distributed cluster at `scheduler`."""
        self.outcomes = []
        jobs = [each for each in self._planned if isinstance(each, Job)]
        refused = [each for each in self._planned if isinstance(each, Outcome)]
        worked = run_on_cluster(jobs, scheduler) if scheduler else self._run_here(jobs)
        for group in (refused, worked):
            for outcome in group:
                self.outcomes.append(outcome)
                yield outcome

    def _run_here(self, jobs: list[Job]) -> Iterator[Outcome]:
        for job in jobs:
            with step(job.name, len(self.outcomes), len(self)):
                outcome = job.run()
            yield outcome

    def summarise(self) -> Summary:
        """Write the table and the report, unless every input failed."""
        summary = Summary(self._ledger, self.recipe, self.outcomes)
        if any(outcome.status != "failed" for outcome in self.outcomes):
            summary.write()
        return summary

    def run(self, scheduler: str | None = None) -> Summary:
        """Do it all. A broken input does not stop the others; see `Summary.failures`."""
        for _ in self.outcomes_as_they_come(scheduler):
            pass
        return self.summarise()


def _sure(companion: io.Source | SegscopeError) -> io.Source:
    if isinstance(companion, SegscopeError):
        raise companion
    return companion


def _without(group: list[io.Source], sources: list[io.Source]) -> list[io.Source]:
    inputs = {source.path for source in sources}
    return [each for each in group if each.path not in inputs] or group
