"""A head's totals, such as its brain volume, from the volumes of its named classes."""

from collections.abc import Mapping

from napari_segscope.segment.brain.anatomy import (
    COARSE_TISSUES,
    FLUID,
    GREY,
    MERGED_BRAIN,
    STRUCTURES,
    TISSUES,
    WHITE,
    AtlasClass,
    Structure,
    structure_classes,
)

# These are all the totals, in the order of a table's columns.
TOTALS = (
    "intracranial_ml",
    "brain_ml",
    "grey_matter_ml",
    "white_matter_ml",
    "csf_ml",
    "ventricles_ml",
)

# The label of `brain_mask` fills the skull, whatever its name suggests.
_MASK = "Brain"
_CSF, _GREY, _WHITE = (each.name for each in TISSUES)
_OUTER_CSF, _VENTRICLES, _BRAIN_TISSUE = (each.name for each in COARSE_TISSUES)


def _names_of(structure: Structure) -> list[str]:
    """Return a structure's names on the left and on the right."""
    classes = structure_classes()
    return [classes[structure.left].name, classes[structure.right].name]


def _structures_of(atlas_classes: slice) -> set[str]:
    """Return the names of the structures that are made of these atlas classes."""
    chosen = [each for each in STRUCTURES if each.atlas_class in tuple(AtlasClass)[atlas_classes]]
    return {name for each in chosen for name in _names_of(each)}


_VENTRICLE_NAMES = {_VENTRICLES} | _structures_of(slice(AtlasClass.VENTRICLE, FLUID.stop))
_CSF_NAMES = {_CSF, _OUTER_CSF} | _structures_of(FLUID) | _VENTRICLE_NAMES
# The brainstem counts as white matter, as it does in `tissue`.
_WHITE_NAMES = {_WHITE} | _structures_of(WHITE)
_MERGED_NAMES = {_BRAIN_TISSUE, MERGED_BRAIN.name}
_GREY_NAMES = {_GREY} | _structures_of(GREY)
_BRAIN_NAMES = _GREY_NAMES | _WHITE_NAMES | _MERGED_NAMES

# These are the class names of all the methods for heads, in the order of a table's columns.
CLASS_NAMES = tuple(
    dict.fromkeys(
        [
            _MASK,
            *(each.name for each in (*TISSUES, *COARSE_TISSUES, MERGED_BRAIN)),
            *(name for each in STRUCTURES for name in _names_of(each)),
        ]
    )
)


def head_totals(volumes: Mapping[str, float]) -> dict[str, float]:
    """Return the `TOTALS` that follow from the millilitres of named classes.

    A total that cannot be computed is left out, not set to 0. A class of another name, such as a
    tumour that a person has drawn, counts towards the intracranial volume alone.

    Examples
    --------
    >>> head_totals({"CSF outside ventricles": 200, "Ventricles": 30, "Brain tissue": 1100})
    {'intracranial_ml': 1330, 'brain_ml': 1100, 'csf_ml': 230, 'ventricles_ml': 30}
    """
    if volumes.keys().isdisjoint(CLASS_NAMES):
        return {}
    parts = {
        "brain_ml": _BRAIN_NAMES,
        "grey_matter_ml": _GREY_NAMES,
        "white_matter_ml": _WHITE_NAMES,
        "csf_ml": _CSF_NAMES,
        "ventricles_ml": _VENTRICLE_NAMES,
    }
    if has_merged_tissues(volumes):
        del parts["grey_matter_ml"], parts["white_matter_ml"]
    totals = {"intracranial_ml": sum(volumes.values())}
    for total, names in parts.items():
        members = [volume for name, volume in volumes.items() if name in names]
        if members:
            totals[total] = sum(members)
    return totals


def has_merged_tissues(volumes: Mapping[str, float]) -> bool:
    """Tell whether some of the brain is labelled without telling grey from white matter."""
    return any(volumes.get(name, 0) > 0 for name in _MERGED_NAMES)
