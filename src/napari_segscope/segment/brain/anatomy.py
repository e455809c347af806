"""The classes of the atlas, the tissues that they make up, and the structures within them."""

from bisect import bisect_right
from enum import IntEnum
from typing import NamedTuple

from napari_segscope.core.kinds import LabelClass


class AtlasClass(IntEnum):
    """A kind of material that has one distribution of intensity in a scan.

    The classes from `CSF` on lie inside the skull.
    """

    AIR = 0
    BONE = 1
    MARROW = 2
    SOFT_TISSUE = 3
    SKIN = 4
    CSF = 5
    VENTRICLE = 6
    CORTEX = 7
    CEREBELLAR_CORTEX = 8
    LIMBIC = 9
    CAUDATE = 10
    PUTAMEN = 11
    THALAMUS = 12
    PALLIDUM = 13
    BRAINSTEM = 14
    WHITE = 15


# These slices select groups of atlas classes. The first two lie outside and inside the skull.
OUTSIDE = slice(AtlasClass.AIR, AtlasClass.CSF)
INSIDE = slice(AtlasClass.CSF, None)
FLUID = slice(AtlasClass.CSF, AtlasClass.CORTEX)
PARENCHYMA = slice(AtlasClass.CORTEX, None)
GREY = slice(AtlasClass.CORTEX, AtlasClass.BRAINSTEM)
WHITE = slice(AtlasClass.BRAINSTEM, None)
NUCLEI = slice(AtlasClass.CAUDATE, AtlasClass.BRAINSTEM)

# This gives the index among `TISSUES` of each atlas class inside the skull.
TISSUE_OF_CLASS = tuple(
    bisect_right([GREY.start, WHITE.start], each) for each in tuple(AtlasClass)[INSIDE]
)

TISSUES = (
    LabelClass("CSF", (70, 130, 220)),
    LabelClass("Grey matter", (205, 62, 78)),
    LabelClass("White matter", (245, 245, 245)),
)

_BRAIN_COLOUR = (240, 150, 150)
# These are measured in a scan that cannot tell grey from white matter.
COARSE_TISSUES = (
    LabelClass("CSF outside ventricles", (70, 130, 220)),
    LabelClass("Ventricles", (120, 18, 134)),
    LabelClass("Brain tissue", _BRAIN_COLOUR),
)
MERGED_TISSUES_NOTE = "Grey and white matter look alike in this scan, so they are measured as one."

# This structure stands for all grey and white matter in such a scan.
MERGED_BRAIN = LabelClass("Brain-Tissue", _BRAIN_COLOUR)
# FreeSurfer has no such structure, and does not use this id.
MERGED_BRAIN_ID = 90


class Structure(NamedTuple):
    """One map of the atlas, with FreeSurfer's name, colour and ids."""

    name: str
    atlas_class: AtlasClass
    colour: tuple[int, int, int]
    left: int
    right: int
    """The id on the right. A structure on the midline has the same id for both sides."""


STRUCTURES = (
    Structure("CSF", AtlasClass.CSF, (60, 60, 60), 24, 24),
    Structure("Lateral-Ventricle", AtlasClass.VENTRICLE, (120, 18, 134), 4, 43),
    Structure("Inf-Lat-Vent", AtlasClass.VENTRICLE, (196, 58, 250), 5, 44),
    Structure("3rd-Ventricle", AtlasClass.VENTRICLE, (204, 182, 142), 14, 14),
    Structure("4th-Ventricle", AtlasClass.VENTRICLE, (42, 204, 164), 15, 15),
    Structure("Cerebral-Cortex", AtlasClass.CORTEX, (205, 62, 78), 3, 42),
    Structure("Cerebellum-Cortex", AtlasClass.CEREBELLAR_CORTEX, (230, 148, 34), 8, 47),
    Structure("Hippocampus", AtlasClass.LIMBIC, (220, 216, 20), 17, 53),
    Structure("Amygdala", AtlasClass.LIMBIC, (103, 255, 255), 18, 54),
    Structure("Caudate", AtlasClass.CAUDATE, (122, 186, 220), 11, 50),
    Structure("Accumbens-area", AtlasClass.CAUDATE, (255, 165, 0), 26, 58),
    Structure("Putamen", AtlasClass.PUTAMEN, (236, 13, 176), 12, 51),
    Structure("Thalamus", AtlasClass.THALAMUS, (0, 118, 14), 10, 49),
    Structure("Pallidum", AtlasClass.PALLIDUM, (12, 48, 255), 13, 52),
    Structure("Brain-Stem", AtlasClass.BRAINSTEM, (119, 159, 176), 16, 16),
    Structure("VentralDC", AtlasClass.BRAINSTEM, (165, 42, 42), 28, 60),
    Structure("Cerebral-White-Matter", AtlasClass.WHITE, (245, 245, 245), 2, 41),
    Structure("Cerebellum-White-Matter", AtlasClass.WHITE, (220, 248, 164), 7, 46),
)

# This gives the atlas class of each map in the atlas. There is one map for each class outside the
# skull, and then one for each structure.
CLASS_OF_MAP = (*tuple(AtlasClass)[OUTSIDE], *(each.atlas_class for each in STRUCTURES))


_MERGED_STRUCTURE = Structure(
    MERGED_BRAIN.name, AtlasClass.CORTEX, _BRAIN_COLOUR, MERGED_BRAIN_ID, MERGED_BRAIN_ID
)
# This gives what each of `STRUCTURES` counts as in a scan that cannot tell grey from white matter.
COARSE_STRUCTURES = tuple(
    each if each.atlas_class < AtlasClass.CORTEX else _MERGED_STRUCTURE for each in STRUCTURES
)


def structure_classes(structures: tuple[Structure, ...] = STRUCTURES) -> dict[int, LabelClass]:
    """Return the name and colour of every structure, in the order of their ids."""
    classes: dict[int, LabelClass] = {}
    for name, _, colour, left, right in structures:
        if left == right:
            classes[left] = LabelClass(name, colour)
        else:
            classes[left] = LabelClass(f"Left-{name}", colour)
            classes[right] = LabelClass(f"Right-{name}", colour)
    return dict(sorted(classes.items()))
