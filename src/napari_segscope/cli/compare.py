"""`segscope compare`."""

from pathlib import Path
from typing import Any

from napari_segscope import io
from napari_segscope.cli.options import Flag, Words, names_in, require_suffix, typed_value
from napari_segscope.cli.terminal import errors, output, print_table, progress_bar
from napari_segscope.core.errors import SegscopeError
from napari_segscope.study import comparison


def compare(
    image: Path,
    /,
    *,
    methods: Words = None,
    sweep: str | None = None,
    n_classes: int | None = None,
    truth: Path | None = None,
    mask: Path | None = None,
    non_zero: Flag = False,
    rank_by: str | None = None,
    out: Path | None = None,
    recipe: Path | None = None,
) -> int:
    """Rank methods, or the values of one setting, on an image.

    Parameters
    ----------
    image
        A scan or a picture.
    methods
        The methods to try; by default a few of different kinds, with objects for two classes.
    sweep
        A setting of the one method given, with its values, such as fuzziness=1.5,2,3.
    n_classes
        How many classes each method is to find.
    truth
        Reference labels. With them the ranking is by Dice, after pairing the classes.
    mask
        Only pixels where this is not zero take part.
    non_zero
        Take the image's non-zero pixels as the mask.
    rank_by
        Without a reference, the metric to rank by.
    out
        Save the table as CSV.
    recipe
        Save the winner as a recipe.
    """
    require_suffix(out, "a table", ".csv", ".tsv")
    require_suffix(recipe, "a recipe", ".toml")
    shared = {} if n_classes is None else {"n_classes": n_classes}
    usual = (*comparison.USUAL_METHODS, *["objects"] * (n_classes == 2))
    recipes = comparison.each_method(names_in(methods) or usual, **shared)
    if sweep:
        parameter, _, values = sweep.partition("=")
        if len(recipes) != 1 or not values:
            raise SegscopeError("A sweep is written --methods fcm --sweep fuzziness=1.5,2,3.")
        (base,) = recipes.values()
        typed = [typed_value(value.strip()) for value in values.split(",")]
        recipes = comparison.sweep(base, parameter.strip().replace("-", "_"), typed)
    with progress_bar():
        scan = io.read(image)
        inside: Any = io.read(mask) if mask else None
        if non_zero and not mask:
            inside = scan.non_zero
        reference = io.read(truth) if truth else None
        trials = comparison.compare(scan, recipes, truth=reference, mask=inside, rank_by=rank_by)
    table = comparison.ranking_table(trials)
    for trial in trials:
        if trial.error:
            errors.print(f"{trial.title}: {trial.error}")
    if trials[0].error:
        return 1
    print_table(comparison.ranking_table([trial for trial in trials if not trial.error]))
    if out:
        io.write_table(out, table)
    if recipe:
        io.write_recipe(recipe, trials[0].recipe.with_main(non_zero_mask=non_zero))
        output.print(f"Saved {trials[0].title} as {recipe}.")
    return 0
