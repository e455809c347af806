"""The names and colours in a map of how many annotators differ from the consensus."""

from napari_segscope.core.kinds import LabelClass

# Yellow, orange, cyan and green all stand out from the pinks and purples of H&E. They also differ
# from each other under red-green colour blindness.
_COLOURS = (255, 220, 0), (254, 97, 0), (0, 255, 255), (0, 170, 110)


def disagreement_classes(highest_count: int) -> dict[int, LabelClass]:
    """Return a class for each count from 1 up. All counts from 4 up share the last colour."""
    classes = {}
    for count in range(1, highest_count + 1):
        name = f"{count} differ" if count > 1 else "1 differs"
        classes[count] = LabelClass(name, _COLOURS[min(count, len(_COLOURS)) - 1])
    return classes
