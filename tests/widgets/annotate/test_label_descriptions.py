import numpy as np

from napari_segscope.widgets.adapters.class_style import classes_of
from napari_segscope.widgets.annotate import class_editor


def test_itk_snaps_descriptions_name_and_colour_the_labels(annotate, tmp_path, monkeypatch):
    (path := tmp_path / "labels.txt").write_text('0 0 0 0 0 0 0 "Clear"\n2 9 80 200 1 1 1 "Liver"')
    monkeypatch.setattr(class_editor, "ask_to_open", lambda *_: path)
    user = annotate(labels=np.full((80, 120), 2, np.uint8))
    user.widget.classes.import_button.click()
    assert classes_of(user.labels) == {2: ("Liver", (9, 80, 200))}


def test_a_described_class_is_no_longer_the_background(annotate, tmp_path):
    (path := tmp_path / "labels.txt").write_text('1 9 80 200 1 1 1 "Liver"')
    user = annotate()
    user.widget.classes.import_descriptions(path)
    assert (classes_of(user.labels)[1].name, user.widget.session.background) == ("Liver", None)
