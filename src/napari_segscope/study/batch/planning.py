"""A recipe run on files and folders."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from napari_segscope import catalog, io
from napari_segscope.core.errors import SegscopeError
from napari_segscope.io.dicom.series import Series
from napari_segscope.pipeline.step import Channel
from napari_segscope.study.batch.cluster import run_on_cluster
from napari_segscope.study.batch.job import Job, Outcome
from napari_segscope.study.batch.naming import assign_names
from napari_segscope.study.batch.pairing import marked_as, pair
from napari_segscope.study.batch.records import Records, anchor_of
from napari_segscope.study.batch.summary import Summary
from napari_segscope.study.steps import step

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]


class Batch:
    """A planned batch. Making one lists and pairs the files; `run` does the work.

    Parameters
    ----------
    recipe
        The steps.
    inputs
        Files and folders.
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
    ) -> None:
        self.recipe = recipe = io.Recipe(recipe.steps, channel=channel)
        self.out = Path(out).expanduser().resolve()
        if not recipe.gives_labels:
            raise SegscopeError("A batch needs a recipe that ends in labels; end it with a method.")
        parameters = (each for step in recipe.steps for each in step.entry.parameters.values())
        roles = {each.name: None for each in parameters if each.pixels}
        for role in companions or ():
            catalog.lookup(roles | {"truth": None}, role, f"an input of {recipe.method}")
        nearest = next((each for each in (self.out, *self.out.parents) if each.exists()), self.out)
        if not nearest.is_dir() or not os.access(nearest, os.W_OK):
            raise SegscopeError(
                f"{nearest} is not a folder that can be written to; choose another."
            )
        self._records = Records(self.out)
        given = {role: _listed(paths) for role, paths in (companions or {}).items()}
        groups = {role: self._find_companions(paths) for role, paths in given.items()}
        given_channels = [_listed(paths) for paths in channels]
        channel_groups = [self._find_companions(paths) for paths in given_channels]
        found = _without_outputs(io.find_scans(_listed(inputs)))
        if not found:
            raise SegscopeError("There is no scan or picture among the inputs.")
        for role, group in groups.items():
            if not _without(found, group):  # one folder was given for both
                groups[role] = marked_as(role, group) or group
        others = [each for group in (*groups.values(), *channel_groups) for each in group]
        sources = _without(found, others) or found

        paired = {role: _pair(sources, groups[role], role, given[role]) for role in given}
        paired_channels = [
            _pair(sources, group, "channel", paths)
            for group, paths in zip(channel_groups, given_channels, strict=True)
        ]
        jobs, faults = [], {}
        for index, source in enumerate(sources):
            try:
                own = {role: _sure(each[index]) for role, each in paired.items()}
                more = tuple(_sure(each[index]) for each in paired_channels)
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
            if not path.exists():
                raise SegscopeError(f"There is no file or folder {path}; check the name.")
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
    number = source.number if isinstance(source, Series) else None
    return str(source.path) if number is None else f"{source.path}, series {number}"


def _sure(companion: io.Source | SegscopeError) -> io.Source:
    if isinstance(companion, SegscopeError):
        raise companion
    return companion


def _listed(given: Paths) -> list[Path]:
    listed = [given] if isinstance(given, str | os.PathLike) else given
    return [Path(each).expanduser().absolute() for each in listed]


def _without(sources: list[io.Source], others: list[io.Source]) -> list[io.Source]:
    unwanted = set(map(anchor_of, others))
    return [each for each in sources if anchor_of(each) not in unwanted]


def _without_outputs(sources: list[io.Source]) -> list[io.Source]:
    """What any batch has written is no input, unless there is nothing else."""
    paths = [each.path.resolve() for each in sources]
    folders = {folder for path in paths for folder in path.parents[:2]}
    outputs = {output for folder in folders for output in Records(folder).outputs()}
    return [
        each for each, path in zip(sources, paths, strict=True) if path not in outputs
    ] or sources


def _pair(
    sources: list[io.Source], group: list[io.Source], role: str, given: list[Path]
) -> list[io.Source | SegscopeError]:
    group = _without(group, sources) or group
    if len(sources) == len(group) == 1 and {group[0].path, *group[0].files} & set(given):
        return list(group)  # it was named, so its name need not fit
    return pair(sources, group, role)
