"""A recipe run on files and folders."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from napari_segscope import catalog, io
from napari_segscope.core.errors import SegscopeError
from napari_segscope.io import formats
from napari_segscope.io.faults import require_present
from napari_segscope.io.listing import Listed, is_listing, read_listing
from napari_segscope.pipeline.step import Channel
from napari_segscope.study.batch.cluster import run_on_cluster
from napari_segscope.study.batch.job import Job, Outcome
from napari_segscope.study.batch.naming import assign_names
from napari_segscope.study.batch.pairing import as_companion, is_segmentation, marked_as, pair
from napari_segscope.study.batch.records import Records
from napari_segscope.study.batch.summary import Summary
from napari_segscope.study.steps import step

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]
Companion = io.Source | SegscopeError


class _Paired(NamedTuple):
    """An input, with what a table gives it."""

    source: io.Source
    companions: dict[str, Companion]
    channels: tuple[Companion, ...]


class Batch:
    """A planned batch. Making one lists and pairs the files; `run` does the work.

    Parameters
    ----------
    recipe
        The steps.
    inputs
        Files and folders, or a CSV file that lists them with their masks and references.
    out
        The folder for the labels, the table and the report.
    companions
        Files and folders to pair with the inputs by name, under "mask", "truth" or the name of
        another of the method's arrays.
    channels
        For each further channel, the files and folders that hold it.
    channel
        The one to use, by its name or its number from 0, in each step that names none.
    match
        Pair the classes with those of the reference before scoring, not id with id.
    keep_names
        Name the outputs of DICOM series after their folders, although those may name patients.
    """

    def __init__(
        self,
        recipe: io.Recipe,
        inputs: Paths,
        out: str | os.PathLike[str],
        *,
        companions: Mapping[str, Paths] | None = None,
        channels: Sequence[Paths] = (),
        channel: Channel = None,
        match: bool = False,
        keep_names: bool = False,
    ) -> None:
        self.recipe = recipe = io.Recipe(recipe.steps, channel=channel)
        self.out = Path(out).expanduser().resolve()
        if not recipe.gives_labels:
            raise SegscopeError("A batch needs a recipe that ends in labels; end it with a method.")
        parameters = (each for step in recipe.steps for each in step.entry.parameters.values())
        roles = {each.name: None for each in parameters if each.pixels}
        paths = self.inputs = listed_paths(inputs)
        tables = [path for path in paths if is_listing(path)]
        rows = [row for table in tables for row in read_listing(table, roles)]
        for role in chain(companions or (), *(row.companions for row in rows)):
            catalog.lookup(roles | {"truth": None}, role, f"an input of {recipe.method}")
        require_writable(self.out)
        self._records = Records(self.out)
        given = {role: listed_paths(paths) for role, paths in (companions or {}).items()}
        groups = {role: self._find_companions(paths) for role, paths in given.items()}
        given_channels = [listed_paths(paths) for paths in channels]
        channel_groups = [self._find_companions(paths) for paths in given_channels]
        listed = [pairs for row in rows for pairs in _pair_row(row, keep_names)]
        unlisted = io.find_scans([p for p in paths if p not in tables], keep_names=keep_names)
        found = without(without_outputs(unlisted), [each.source for each in listed])
        if not found and not listed:
            raise SegscopeError("There is no scan or picture among the inputs.")
        for role, group in groups.items():
            if found and not without(found, group):  # one folder was given for both
                groups[role] = marked_as(role, group) or group
        others = [each for group in (*groups.values(), *channel_groups) for each in group]
        found = without(found, others) or found
        found = [each for each in found if not is_segmentation(each)] or found
        wanted = [*listed, *(_Paired(source, {}, ()) for source in found)]
        sources = [each.source for each in wanted]

        paired = {role: _pair(sources, groups[role], role, given[role]) for role in given}
        paired_channels = [
            _pair(sources, group, "channel", paths)
            for group, paths in zip(channel_groups, given_channels, strict=True)
        ]
        jobs, faults = [], {}
        for index, (source, its_companions, its_channels) in enumerate(wanted):
            by_name = {role: each[index] for role, each in paired.items()}
            try:
                own = {role: _sure(each) for role, each in (by_name | its_companions).items()}
                more = tuple(map(_sure, its_channels or (each[index] for each in paired_channels)))
                others += [*own.values(), *more]
            except SegscopeError as error:
                own, more, faults[index] = {}, (), str(error)
            jobs.append(Job("", source, recipe, self.out, own, more, match))
        protected = (file for each in (*sources, *others) for file in (each.path, *each.files))
        names = assign_names(self._records, sources, protected, lambda at: jobs[at].recogniser())
        self.sources = dict(zip(names, sources, strict=True))
        """Each input, by the NAME of its output."""
        self._planned: list[Job | Outcome] = [
            Outcome.failed(name, faults[at], [job.source])
            if at in faults
            else replace(job, name=name)
            for at, (name, job) in enumerate(zip(names, jobs, strict=True))
        ]
        self.outcomes: list[Outcome] = []

    def _find_companions(self, paths: list[Path]) -> list[io.Source]:
        """The scans under some paths, less this folder's outputs unless they were named."""
        for path in paths:
            require_present(path)
        ours = self._records.outputs() - {path.resolve() for path in paths}
        return [each for each in io.find_scans(paths) if each.path.resolve() not in ours]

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
                if outcome.planned_name:
                    self.sources[outcome.name] = self.sources.pop(outcome.planned_name)
                self.outcomes.append(outcome)
                yield outcome

    def _run_here(self, jobs: list[Job]) -> Iterator[Outcome]:
        for job in jobs:
            with step(job.name, len(self.outcomes), len(self)):
                outcome = job.run()
            yield outcome

    def summarise(self) -> Summary:
        """Write the table and the report, unless every input failed."""
        if all(outcome.status == "failed" for outcome in self.outcomes):
            return Summary(self._records, self.recipe, self.outcomes)
        with self._records.locked():  # so that the last batch to end tells of all
            summary = Summary(self._records, self.recipe, self.outcomes)
            summary.write()
        return summary

    def run(self, scheduler: str | None = None) -> Summary:
        """Do it all. A broken input does not stop the others; see `Summary.failures`."""
        for _ in self.outcomes_as_they_come(scheduler):
            pass
        return self.summarise()


def place_of(source: io.Source) -> str:
    """Where an input lies. It may name a patient, so it is for the screen alone."""
    is_part = source.number is not None and not formats.is_zarr(source.path)
    return f"{source.path}, series {source.number}" if is_part else str(source.path)


def _sure(companion: Companion) -> io.Source:
    if isinstance(companion, SegscopeError):
        raise companion
    return companion


def require_writable(folder: Path) -> None:
    """Refuse a folder that cannot be made or written to."""
    nearest = next((each for each in (folder, *folder.parents) if each.exists()), folder)
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise SegscopeError(f"{nearest} is not a folder that can be written to; choose another.")


def listed_paths(given: Paths) -> list[Path]:
    """One path or several, each made absolute."""
    listed = [given] if isinstance(given, str | os.PathLike) else given
    return [Path(each).expanduser().absolute() for each in listed]


def without(sources: list[io.Source], others: list[io.Source]) -> list[io.Source]:
    """The sources that are not among the others."""
    unwanted = {each.anchor for each in others}
    return [each for each in sources if each.anchor not in unwanted]


def without_outputs(sources: list[io.Source]) -> list[io.Source]:
    """What any batch has written is no input, unless there is nothing else."""
    paths = [each.path.resolve() for each in sources]
    folders = {folder for path in paths for folder in path.parents[:2]}
    outputs = {output for folder in folders for output in Records(folder).outputs()}
    return [
        each for each, path in zip(sources, paths, strict=True) if path not in outputs
    ] or sources


def _pair(
    sources: list[io.Source], group: list[io.Source], role: str, given: list[Path]
) -> list[Companion]:
    group = without(group, sources) or group
    if len(sources) == len(group) == 1 and {group[0].path, *group[0].files} & set(given):
        return [as_companion(group[0], sources[0], role)]  # it was named, so its name need not fit
    return pair(sources, group, role)


def _pair_row(row: Listed, keep_names: bool) -> Iterator[_Paired]:
    """A cell may hold several series or positions, which then pair by their names."""
    found = io.find_scans(row.input, keep_names=keep_names)
    sources = [each for each in found if not is_segmentation(each)] or found
    if not sources:
        raise SegscopeError(f"There is no scan or picture in {row.input}; mend the table.")

    def paired(role: str, path: Path) -> list[Companion]:
        group = without(io.find_scans(path), sources) or io.find_scans(path)
        if len(group) == 1:
            return [as_companion(group[0], source, role) for source in sources]
        return pair(sources, group, role)

    companions = {role: paired(role, path) for role, path in row.companions.items()}
    channels = [paired("channel", path) for path in row.channels]
    for at, source in enumerate(sources):
        own = {role: each[at] for role, each in companions.items()}
        yield _Paired(source, own, tuple(each[at] for each in channels))
