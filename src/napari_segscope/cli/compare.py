"""The command `segscope compare`, which runs several methods and ranks them."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from napari_segscope import io
from napari_segscope.cli.options import (
    Flag,
    Words,
    names_in,
    require_output_folder,
    require_suffix,
    typed_value,
)
from napari_segscope.cli.terminal import errors, output, print_table, progress_bar
from napari_segscope.core.errors import SegscopeError
from napari_segscope.study import comparison
from napari_segscope.study.cases import is_folder_of_cases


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
    metrics: Words = None,
    out: Path | None = None,
    recipe: Path | None = None,
) -> int:
    """Rank methods, or the values of one setting, on an image or on a folder of images.

    Parameters
    ----------
    image
        An image, or a folder of them. For a folder, the reference and the mask are folders too.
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
    metrics
        For a folder, the names of the scores; by default all that apply.
    out
        Save the table as CSV. For a folder, give a folder for the labels, the tables, the figures
        and the report.
    recipe
        Save the winner as a recipe.
    """
    require_suffix(recipe, "a recipe", ".toml")
    shared = {} if n_classes is None else {"n_classes": n_classes}
    usual = list(comparison.USUAL_METHODS)
    if n_classes == 2:
        usual.append("objects")
    recipes = comparison.each_method(names_in(methods) or usual, **shared)
    if sweep:
        parameter, _, values = sweep.partition("=")
        if len(recipes) != 1 or not values:
            raise SegscopeError("A sweep is written --methods fcm --sweep fuzziness=1.5,2,3.")
        (base,) = recipes.values()
        typed = [typed_value(value.strip()) for value in values.split(",")]
        recipes = comparison.sweep(base, parameter.strip().replace("-", "_"), typed)
    if is_folder_of_cases(image):
        if rank_by and truth:
            raise SegscopeError("With a reference the ranking is by it; leave out --rank-by.")
        named = {}
        for title, each in recipes.items():
            named[title if sweep else each.method] = each.with_main(non_zero_mask=non_zero)
        # The first score decides which method wins.
        scores = names_in([rank_by] if rank_by else []) + names_in(metrics)
        return _compare_on_folder(image, named, truth, mask, scores, out, recipe)
    if metrics:
        raise SegscopeError("--metrics is for a folder of images; for one image, use --rank-by.")
    require_suffix(out, "a table", ".csv", ".tsv")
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


def _compare_on_folder(
    images: Path,
    recipes: dict[str, io.Recipe],
    truth: Path | None,
    masks: Path | None,
    metrics: list[str],
    out: Path | None,
    winner: Path | None,
) -> int:
    # SciPy's statistics and matplotlib are slow to load, and one image needs neither.
    from napari_segscope.cli.study import print_study
    from napari_segscope.study.evaluation.comparing import compare_on_folder, folder_name

    require_output_folder(out, [images, truth, masks])
    recipes = {folder_name(title): each for title, each in recipes.items()}
    with progress_bar(), TemporaryDirectory() as scratch:
        folder = out or Path(scratch)
        study = compare_on_folder(
            images, recipes, folder, truth=truth, masks=masks, metrics=metrics
        )
        if out:
            study.save(out)
    print_study(study.results, out)
    if winner:
        io.write_recipe(winner, recipes[study.results.best_method])
        output.print(f"Saved {study.results.best_method} as {winner}.")
    has_all_methods = len(study.protocol.matches) == len(recipes)
    return 0 if has_all_methods and not study.results.has_faults else 1
