import numpy as np

from napari_segscope import metrics, samples

TRUTH = samples.nuclei_phantom().truth


def test_objects_get_counts_and_a_map_by_object(viewer, dock, run):
    labels = np.where(TRUTH > 3, 61 - TRUTH, 0).clip(max=56)
    found, truth = viewer.add_labels(labels, name="found"), viewer.add_labels(TRUTH, name="truth")
    widget = dock("evaluate")
    widget.form["labels"].value, widget.form["truth"].value = found, truth
    run(widget)
    scores = widget.table.frame.set_index("metric")["value"]
    assert len(scores) == 16
    assert scores["Objects merged ↓"] == 1
    assert scores["Panoptic quality ↑"] == metrics.panoptic_quality(labels, TRUTH)
    assert "merged" in widget.legend.text()
    assert "id by id" not in widget.note.text()
    mistakes = viewer.layers["found errors"].data
    np.testing.assert_array_equal(mistakes, metrics.object_error_map(labels, TRUTH))

    widget.form["kind"].value = "classes"
    run(widget)
    assert "wrong class" in widget.legend.text()


def test_choosing_the_reference_as_the_labels_swaps_the_two(viewer, dock):
    found, truth = viewer.add_labels(TRUTH // 2, name="found"), viewer.add_labels(TRUTH)
    form = dock("evaluate").form
    assert (form["labels"].value, form["truth"].value) == (truth, found)
    form["labels"].value = found
    assert form["truth"].value is truth
