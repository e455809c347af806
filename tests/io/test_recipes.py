import pytest

from napari_segscope import SegscopeError, catalog, io

FUNCTIONS = [
    entry
    for entry in catalog.OPERATIONS
    if not any(each.is_setting and each.required for each in entry.parameters.values())
]


@pytest.mark.parametrize("entry", FUNCTIONS, ids=lambda entry: entry.name)
def test_every_recipe_survives_a_round_trip(entry, tmp_path):
    recipe = io.Recipe(entry.name)
    io.write_recipe(tmp_path / "r.toml", recipe)
    assert io.read_recipe(tmp_path / "r.toml").main.settings == recipe.main.settings


def test_format_1_as_notepad_saves_it(tmp_path):
    text = 'format = 1\nmethod = "kmeans"\nmask = "non-zero"\n[parameters]\nbackground = "none"\n'
    (tmp_path / "r.toml").write_text(text + "n_classes = 4.0\n", "utf-8-sig", newline="\r\n")
    expected = io.Recipe("kmeans", {"background": None, "n_classes": 4}, non_zero_mask=True)
    assert io.read_recipe(tmp_path / "r.toml") == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('method = "kmeans"\n[parameters]\nn_clases = 3', "did you mean 'n_classes'"),
        ('method = "kmeens"', "did you mean 'kmeans'"),
        ('metod = "kmeans"', "did you mean 'method'"),
        ('method = "kmeans"\nn_classes = 3', "under the line"),
        ('method = "kmeans"\n[parameters]\nn_classes = 1', "greater than or equal to 2"),
        ('method = "kmeans"\n[parameters]\ntolerance = nan', "finite"),
        ('method = "kmeans"\n[parameters]\nmask = "brain.nii"', "not a setting"),
        ('method = "os.system"', "not a method"),
        ('format = 4\nmethod = "kmeans"', "upgrade"),
        ("method = kmeans", "not valid TOML.*line 1"),
        ("", "needs a line"),
    ],
)
def test_a_faulty_recipe_gets_a_message(tmp_path, text, message):
    (tmp_path / "r.toml").write_text(text)
    with pytest.raises(SegscopeError, match=message):
        io.read_recipe(tmp_path / "r.toml")
