"""Planning a batch: a job for each input, with its companions and the name of its output.

A job is the work on one input. A companion is a further file of an input, and its role says what it
is for, such as "mask" or "truth". A site is one field of view with a file for each channel.
"""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from napari_segscope import catalog, io
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.notes import note
from napari_segscope.io.errors import require_present
from napari_segscope.io.listing import is_listing, read_listing
from napari_segscope.pipeline.step import Channel
from napari_segscope.study.anatomical import anatomical_scans
from napari_segscope.study.batch.cluster import run_on_cluster
from napari_segscope.study.batch.derivatives import (
    describe_dataset,
    method_of,
    outputs_for,
    require_own_folder,
)
from napari_segscope.study.batch.inputs import (
    Paths,
    listed_paths,
    require_writable,
    without,
    without_outputs,
    without_segmentations,
)
from napari_segscope.study.batch.job import Job
from napari_segscope.study.batch.naming import assign_names
from napari_segscope.study.batch.outcomes import Outcome, failed_outcome, record_failure
from napari_segscope.study.batch.pairing import (
    PARTNER_ROLES,
    Companion,
    PairedInput,
    as_companion,
    marked_as,
    pair,
    pair_row,
)
from napari_segscope.study.batch.partners import (
    candidates,
    pair_partners,
    refuse_unusable,
    require_other_folder,
)
from napari_segscope.study.batch.processes import run_locally
from napari_segscope.study.batch.records import FOLDER, Records
from napari_segscope.study.batch.summary import Summary
from napari_segscope.study.folder import without_labels


class _CompanionFiles(NamedTuple):
    """The files and folders that were given for one role, and the scans in them."""

    paths: list[Path]
    sources: list[io.Source]


class Batch:
    """A planned batch. Creating it lists and pairs the files; `run` does the work.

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
        The channel for each step that names none, by its name or its number from 0.
    match
        Pair the classes with those of the reference before scoring, not id with id.
    keep_names
        Name the outputs of DICOM series after their folders, although those may name patients.
    bids
        Write the labels as BIDS derivatives. This is always done in a folder of derivatives.
    join_channels
        Whether files that are named like the channels of one site are one input. By default their
        names and pixels decide, and it is an error if they cannot.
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
        bids: bool = False,
        join_channels: bool | None = None,
    ) -> None:
        recipe = io.Recipe(recipe.steps, channel=channel)
        self.recipe = recipe
        self.out = Path(out).expanduser().resolve()
        if not recipe.gives_labels:
            raise SegscopeError("A batch needs a recipe that ends in labels; end it with a method.")
        # Each parameter of the recipe that takes an array is a role that a companion file can have.
        parameters = (each for step in recipe.steps for each in step.entry.parameters.values())
        roles = {each.name: None for each in parameters if each.pixels}
        paths = listed_paths(inputs)
        self.inputs = paths
        # A listing is a CSV file with a row for each input, which may name its companions too.
        tables = [path for path in paths if is_listing(path)]
        rows = [row for table in tables for row in read_listing(table, roles)]
        for role in chain(companions or (), *(row.companions for row in rows)):
            catalog.lookup(roles | {"truth": None}, role, f"an input of {recipe.method}")
        require_writable(self.out)
        self._records = Records(self.out)
        given = {role: listed_paths(paths) for role, paths in (companions or {}).items()}
        require_other_folder(self._records, given.get("lesions", []))
        # Find the companions and the inputs. A companion is not also taken as an input.
        groups = {role: self._find_companions(paths) for role, paths in given.items()}
        channel_groups = [self._find_companions(listed_paths(paths)) for paths in channels]
        listed = [pairs for row in rows for pairs in pair_row(row, keep_names)]
        searched = [path for path in paths if path not in tables]
        unlisted = io.find_scans(searched, keep_names=keep_names)
        found = without(without_outputs(unlisted), [each.source for each in listed])
        if not found and not listed:
            raise SegscopeError("There is no scan or picture among the inputs.")
        groups = {role: _narrow_to_role(group, role, found) for role, group in groups.items()}
        others = [each for group in (*groups.values(), *channel_groups) for each in group.sources]
        found = without_segmentations(without(found, others) or found)
        if recipe.steps[0].entry.takes is not catalog.Takes.LABELS:
            found = self._images_among(found, groups, join_channels)
        wanted = [*listed, *(PairedInput(source, {}, ()) for source in found)]
        self._plan(_with_companions(wanted, groups, channel_groups), others, match)
        self._is_bids = bids or bool(method_of(self.out))
        if self._is_bids:
            self._plan_derivatives()
        self.outcomes: list[Outcome] = []

    def _images_among(
        self, found: list[io.Source], groups: dict[str, _CompanionFiles], join_channels: bool | None
    ) -> list[io.Source]:
        """Drop the files that are not images for the method, and join the channels of each site."""
        partners = []
        for role in PARTNER_ROLES:
            if role in groups:
                partners += groups[role].sources
        scans = anatomical_scans(found, self.inputs, self.recipe.method)
        images = without_labels(scans, beside=partners)
        n_labels = len(scans) - len(images)
        if n_labels:
            note(f"Passed over as labels of images beside them: {n_labels} of the files.")
        stored = self._records.without_thumbnails()
        return self._records.with_sites(images, stored, join_channels)

    def _plan(self, wanted: list[PairedInput], others: list[io.Source], match: bool) -> None:
        """Make a named job for each input. No output may overwrite one of the `others`."""
        sources = [each.source for each in wanted]
        jobs = []
        faults = []
        for paired in wanted:
            try:
                companions, channels = paired.files()
                others += [*companions.values(), *channels]
                faults.append("")
            except SegscopeError as error:
                companions = {}
                channels = ()
                faults.append(str(error))
            jobs.append(Job("", paired.source, self.recipe, self.out, companions, channels, match))
        protected = (file for each in (*sources, *others) for file in (each.path, *each.files))
        stored = self._records.without_thumbnails()
        names = assign_names(
            self._records, stored, sources, protected, lambda index: jobs[index].recogniser()
        )
        self.sources = dict(zip(names, sources, strict=True))
        """The source of each input, by the NAME of its output."""
        self._faults = {name: fault for name, fault in zip(names, faults, strict=True) if fault}
        self._jobs: dict[str, Job] = {}
        for name, job in zip(names, jobs, strict=True):
            earlier_place = stored[name].source if name in stored else None
            self._jobs[name] = replace(job, name=name, earlier_place=earlier_place)

    def _plan_derivatives(self) -> None:
        """Give each job an output path that no other job and no foreign file uses."""
        require_own_folder(self.out, self.recipe.method, list(self.sources.values()))
        stored = self._records.without_thumbnails()
        owners = {record.output: name for name, record in stored.items()}
        for name, job in self._jobs.items():
            try:
                outputs = outputs_for(job.source, self.recipe)
            except SegscopeError as error:
                self._faults[name] = str(error)
                continue
            for output in outputs:
                is_free = output not in owners and not (self.out / output).exists()
                if is_free or owners.get(output) == name:
                    break
            owners[output] = name
            self._jobs[name] = replace(job, derivative=output)

    def _find_companions(self, paths: list[Path]) -> _CompanionFiles:
        """Find the scans under some paths. Skip this batch's outputs, unless they were named."""
        for path in paths:
            require_present(path)
        own_outputs = self._records.outputs() - {path.resolve() for path in paths}
        found = io.find_scans(paths, outlines=True)
        return _CompanionFiles(
            paths, [each for each in found if each.path.resolve() not in own_outputs]
        )

    def __len__(self) -> int:
        return len(self._jobs)

    def outcomes_as_they_come(self, scheduler: str | None = None) -> Iterator[Outcome]:
        """Work through the inputs, here or on the dask.distributed cluster at `scheduler`."""
        self.outcomes = []
        jobs = [job for name, job in self._jobs.items() if name not in self._faults]
        refused = [failed_outcome(self._jobs[name], fault) for name, fault in self._faults.items()]
        finished = run_on_cluster(jobs, scheduler) if scheduler else run_locally(jobs)
        for outcome in chain(refused, finished):
            # A run that gives nothing but errors makes no folder.
            if outcome.status == "failed" and (self.out / FOLDER).exists():
                outcome = record_failure(self._jobs[outcome.name], outcome, over_labels=False)
            self._follow_renaming(outcome)
            self.outcomes.append(outcome)
            yield outcome

    def _follow_renaming(self, outcome: Outcome) -> None:
        """Use a job's new name, if another batch took the name that was planned for it."""
        if outcome.planned_name in self._jobs:
            self.sources[outcome.name] = self.sources.pop(outcome.planned_name)
            self._jobs[outcome.name] = replace(
                self._jobs.pop(outcome.planned_name), name=outcome.name
            )

    def summarise(self) -> Summary:
        """Write the tables and the report.

        If every input failed, the likely cause is a mistyped setting, so earlier labels stay in
        the tables as they were.
        """
        records = Records(self.out)
        failures = [each for each in self.outcomes if each.status == "failed"]
        if len(failures) < len(self.outcomes):
            for index, outcome in enumerate(self.outcomes):
                if outcome.status == "failed":
                    recorded = record_failure(self._jobs[outcome.name], outcome, over_labels=True)
                    self._follow_renaming(recorded)
                    self.outcomes[index] = recorded
        elif not any(getattr(records.read(each.name), "failure", "") for each in failures):
            return Summary(records, self.recipe, self.outcomes, self.sources)
        # The lock makes sure that the last batch to finish writes tables that cover all batches.
        with records.locked():
            if self._is_bids:
                sources = list(self.sources.values())
                describe_dataset(self.out, self.recipe.method, sources)
            summary = Summary(records, self.recipe, self.outcomes, self.sources)
            summary.write()
        return summary

    def run(self, scheduler: str | None = None) -> Summary:
        """Run every job and write the tables. Inputs that fail are listed in `Summary.failures`."""
        for _ in self.outcomes_as_they_come(scheduler):
            pass
        return self.summarise()


def _narrow_to_role(group: _CompanionFiles, role: str, inputs: list[io.Source]) -> _CompanionFiles:
    """Keep only the files that can have the role, if their folder holds other files too."""
    if role in PARTNER_ROLES:
        return group._replace(sources=candidates(role, group.sources, group.paths))
    includes_all_inputs = inputs and not without(inputs, group.sources)
    if includes_all_inputs:
        return group._replace(sources=marked_as(role, group.sources) or group.sources)
    return group


def _with_companions(
    wanted: list[PairedInput],
    groups: dict[str, _CompanionFiles],
    channel_groups: list[_CompanionFiles],
) -> list[PairedInput]:
    """Pair the inputs with companions by name, except where a list has given the companion."""
    sources = [each.source for each in wanted]
    companions = {role: _pair(sources, group, role) for role, group in groups.items()}
    channels = [_pair(sources, group, "channel") for group in channel_groups]
    if "lesions" in companions:
        companions["lesions"] = refuse_unusable(companions["lesions"])
    completed = []
    for index, given in enumerate(wanted):
        by_name = {role: each[index] for role, each in companions.items()}
        own_channels = given.channels or tuple(each[index] for each in channels)
        completed.append(PairedInput(given.source, by_name | given.companions, own_channels))
    return completed


def _pair(sources: list[io.Source], group: _CompanionFiles, role: str) -> list[Companion]:
    found = without(group.sources, sources) or group.sources
    if len(sources) == len(found) == 1 and {found[0].path, *found[0].files} & set(group.paths):
        # The user named this file, so its name need not fit.
        return [as_companion(found[0], sources[0], role)]
    if role in PARTNER_ROLES:
        return pair_partners(sources, found, role)
    return pair(sources, found, role)
