"""Joins the files of a site into one source with several channels.

A site is one field of view of a microscope, which is often saved as one file for each channel.

`site_names` finds the sets of files whose names allow a site. This module decides which of them to
join.

Unless a comment says otherwise, the constants were chosen by hand.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain, combinations
from pathlib import Path

import numpy as np

from napari_segscope.core.errors import SegscopeError, shape_text
from napari_segscope.core.lazy import is_lazy
from napari_segscope.core.notes import note, noting
from napari_segscope.core.parameters import Array
from napari_segscope.geometry.scan import Scan
from napari_segscope.io import formats
from napari_segscope.io.file_source import FileSource
from napari_segscope.io.inference import is_label_image
from napari_segscope.io.search import find_scans
from napari_segscope.io.site_names import Evidence, named_sites
from napari_segscope.io.site_questions import AmbiguousChannelsError, answer_for
from napari_segscope.io.source import Source

_PICTURES = (*formats.TIFF, *formats.PHOTO)
# Two images are compared after they are reduced to about this many pixels per side.
_COMPARISON_SIDE = 128
# Two images show the same field if their detail is correlated above this value. In three real sites
# the best two channels reach 0.69 to 0.88, and 2 of 170 pairs of unrelated images pass it.
_MIN_SAME_FIELD_CORRELATION = 0.3
# The illumination is estimated by a Gaussian whose sigma is this fraction of the image's side.
_ILLUMINATION_SIGMA = 1 / 5
# The pixels of this many sites decide for all the sites that have the same channel names.
_N_SITES_CHECKED = 3


@dataclass(frozen=True)
class Site(Source):
    """The files of one field of view. Its `path` is the file of the first channel."""

    channels: tuple[tuple[str, Source], ...] = field(default=(), kw_only=True)
    """Each channel's name, with its file."""

    @property
    def channel_names(self) -> tuple[str, ...]:
        """The words in which the files' names differ."""
        return tuple(name for name, _ in self.channels)

    @property
    def members(self) -> list[Source]:
        """The files, in the order of the channels."""
        return [member for _, member in self.channels]

    def read_layers(self) -> list[Scan]:
        """Read the files as one image with named channels."""
        scans = [_one_channel(member.read()) for member in self.members]
        first = scans[0]
        for member, scan in zip(self.members, scans, strict=True):
            if scan.channel_axis is not None:
                raise SegscopeError(
                    f"{member.path.name} has several colours or channels, so it cannot be one "
                    f"channel of {self.name}; export it in grey."
                )
            if scan.shape != first.shape:
                raise SegscopeError(
                    f"{member.path.name} is {shape_text(scan.shape)} but {self.path.name} is "
                    f"{shape_text(first.shape)}, so they cannot be channels of one image."
                )
        axis = 0 if first.stack_axis is None else 1
        joined = first.with_data(np.stack([scan.data for scan in scans], axis), axis)
        return self.named([replace(joined, channel_names=self.channel_names)])


def joined_sites(
    sources: Sequence[Source],
    join: bool | None = None,
    earlier: Callable[[Site], bool | None] = lambda _: None,
) -> list[Source]:
    """Return the sources, with the files of each site replaced by one `Site`.

    `join` forces the decision. If it is None, three things are tried in turn. First, `earlier`
    returns whether the site was joined before, or None if that is not known. Next comes the user's
    earlier answer, and last the names and pixels. If none of them can decide,
    `AmbiguousChannelsError` is raised.
    """
    if join is False:
        return list(sources)
    sites: list[Site] = []
    joined_names: list[set[str]] = []
    # Each group holds the sites with the same channel names. Groups with more channels come first.
    fullest_first = sorted(_candidates(sources), key=lambda each: -len(each[1][0].channels))
    for evidence, alike in fullest_first:
        answers = (answer_for(site.path.parent, site.channel_names) for site in alike)
        known = (each for each in chain(map(earlier, alike), answers) if each is not None)
        remembered = next(known, None)
        if join is None and remembered is not None:
            is_joined = remembered
        elif any(set(alike[0].channel_names) < names for names in joined_names):
            # A site that has lost a file is joined like the complete sites.
            is_joined = True
        else:
            is_joined = _are_channels(alike[:_N_SITES_CHECKED], evidence, is_forced=bool(join))
        if is_joined:
            sites += alike
            joined_names.append(set(alike[0].channel_names))
    site_of = {member.path: site for site in sites for member in site.members}
    _report_joined(sites)
    # Each site takes the place of its first channel, and its other channels are dropped.
    kept = (each for each in sources if site_of.get(each.path, each).path == each.path)
    return [site_of.get(each.path, each) for each in kept]


def site_around(file: Path) -> Site | None:
    """Return the site that a file would belong to by its name, among the files of its folder."""
    with suppress(OSError):
        siblings = {
            formats.stem_of(each): each
            for each in file.parent.iterdir()
            if formats.suffix_of(each) == formats.suffix_of(file) and not each.name.startswith(".")
        }
        for named in named_sites(siblings):
            if formats.stem_of(file) in named.channels.values():
                members = find_scans([siblings[stem] for stem in named.channels.values()])
                return next((sites[0] for _, sites in _candidates(members)), None)
    return None


def channel_names_of(files: Sequence[Path]) -> list[str]:
    """Return the channel names that a batch gives these files, or [] if they are not channels."""
    site = site_around(files[0])
    if site is None:
        return []
    names = {member.path: name for name, member in site.channels}
    if not all(file in names for file in files):
        return []
    try:
        with noting():
            is_joined = len(joined_sites(site.members)) == 1
    except AmbiguousChannelsError as error:
        # A user who combines several of the files has thereby said that they are channels.
        is_joined = len(files) > 1
        if is_joined:
            error.answer(True)
    return [names[file] for file in files] if is_joined else []


def _candidates(sources: Sequence[Source]) -> list[tuple[Evidence, list[Site]]]:
    """Return the sites that the names allow, grouped by their channel names."""
    folders: dict[tuple[Path, str], dict[str, Source]] = defaultdict(dict)
    for each in sources:
        suffix = formats.suffix_of(each.path)
        if isinstance(each, FileSource) and each.number is None and suffix in _PICTURES:
            folders[each.path.parent, suffix][each.name] = each
    sets = defaultdict(list)
    for by_name in folders.values():
        for name, stems, evidence in named_sites(by_name):
            channels = tuple((word, by_name[stem]) for word, stem in stems.items())
            files = tuple(member.path for _, member in channels)
            sets[tuple(stems), evidence].append(Site(name, files[0], files, channels=channels))
    return [(evidence, sites) for (_, evidence), sites in sets.items()]


def _are_channels(sites: Sequence[Site], evidence: Evidence, *, is_forced: bool) -> bool:
    """Decide whether to join sites that are named alike, from the pixels of a few of them."""
    n_compatible = 0
    for site in sites:
        scans = _compatible_scans(site)
        if scans is None:
            continue
        n_compatible += 1
        if is_forced or evidence is Evidence.SURE:
            return True
        if evidence is Evidence.DOUBTFUL:
            break
        if _show_one_field(scans):
            if evidence is Evidence.LIKELY:
                return True
            raise AmbiguousChannelsError(site.files, site.channel_names)
    if n_compatible and evidence is not Evidence.UNLIKELY:
        raise AmbiguousChannelsError(sites[0].files, sites[0].channel_names)
    return False


def _compatible_scans(site: Site) -> list[Scan] | None:
    """Read a site's files. Return None unless they are readable grey images of one shape."""
    try:
        with noting():
            scans = [member.read() for member in site.members]
    except SegscopeError:
        return None
    if any(is_lazy(scan.data) for scan in scans):
        return None
    scans = [_one_channel(scan) for scan in scans]
    are_grey = all(scan.channel_axis is None for scan in scans)
    # An empty channel looks like labels, so it is not tested.
    has_labels = any(scan.data.any() and is_label_image(scan) for scan in scans)
    have_one_shape = len({scan.shape for scan in scans}) == 1
    return scans if are_grey and have_one_shape and not has_labels else None


def _one_channel(scan: Scan) -> Scan:
    """Convert a channel that was exported in a pure colour, such as green or magenta, to grey."""
    if scan.channel_axis != "auto":
        return scan
    colours = np.moveaxis(np.asarray(scan.data)[..., :3], -1, 0)
    brightest = colours.max(axis=0)
    is_pure = all(not plane.any() or np.array_equal(plane, brightest) for plane in colours)
    return scan.with_data(brightest) if is_pure else scan


def _show_one_field(scans: Sequence[Scan]) -> bool:
    """Return whether any two of the images are correlated enough to show the same field."""
    details = [_detail(scan.data) for scan in scans]
    return any(
        abs(np.vdot(a, b)) > _MIN_SAME_FIELD_CORRELATION for a, b in combinations(details, 2)
    )


def _detail(pixels: Array) -> Array:
    """Return a small, high-pass filtered copy of an image, scaled to a norm of 1.

    The filter removes the uneven illumination, which all the fields of a plate share.
    """
    from scipy.ndimage import gaussian_filter
    from skimage.measure import block_reduce

    plane = np.nan_to_num(pixels.reshape(-1, *pixels.shape[-2:]).max(axis=0).astype(np.float32))
    block = max(max(plane.shape) // _COMPARISON_SIDE, 1)
    whole = plane[tuple(slice(max(n - n % block, 1)) for n in plane.shape)]
    small = block_reduce(whole, block, np.mean)
    detail: Array = small - gaussian_filter(small, max(small.shape) * _ILLUMINATION_SIGMA)
    return detail / (np.linalg.norm(detail) or 1)


def _report_joined(sites: Sequence[Site]) -> None:
    """Tell the user which files were joined."""
    counts: dict[tuple[str, ...], int] = defaultdict(int)
    for site in sites:
        counts[site.channel_names] += 1
    for names, count in counts.items():
        images = "one image" if count == 1 else f"{count} images"
        note(f"Took {count * len(names)} files as {images} with the channels {', '.join(names)}.")
