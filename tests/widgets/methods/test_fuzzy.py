import numpy as np

from napari_segscope import samples
from tests.scenes import scene


def test_the_passes_are_plotted_in_the_colours_of_their_labels(viewer, dock, run):
    viewer.add_image(scene(noise=20)[0])
    widget = dock("csi_fcm")
    widget.form.set_settings({"n_classes": 3, "background": "darkest", "centres": (10, 100, 250)})
    assert widget.passes.isHidden()
    run(widget)
    widget.passes.set_open(True)
    passes = widget.result.report["passes"]
    for view, key in zip(widget.view.choices, [*passes, "conditions"], strict=True):
        widget.view.value = view
        drawn = widget.plot.figure.axes[0].lines
        np.testing.assert_array_equal(
            np.transpose([each.get_ydata() for each in drawn]), passes[key]
        )
    np.testing.assert_array_equal(drawn[0].get_xdata(), np.array(passes["sizes"])[:, 0])
    np.testing.assert_allclose(drawn[2].get_color(), widget.output.layer.get_color(2)[:3], 1e-6)


def test_clicking_an_object_goes_there(viewer, dock, run):
    viewer.add_image(samples.cracked_tile().image, scale=(2, 2), translate=(10, 0))
    widget = dock("objects")
    widget.form.set_settings({"polarity": "dark"})
    assert run(widget).startswith("Found 2 objects.")
    widget.table.row_chosen.emit(widget.table.frame.to_dict("records")[1])
    assert widget.output.layer.selected_label == 2
    np.testing.assert_allclose(viewer.scene.camera.center[1:], (190, 600), atol=2)


def test_noise_is_added_as_a_layer_like_the_original(viewer, dock, run):
    image = scene()[0]
    source = viewer.add_image(image, scale=(2, 3), colormap="green", contrast_limits=(20, 220))
    widget = dock("add_noise")
    run(widget)
    widget.form.set_settings({"kind": "speckle", "seed": 5})
    run(widget)
    _, noisy = viewer.layers
    np.testing.assert_array_equal(noisy.data, samples.add_noise(image, "speckle", seed=5))
    assert noisy.colormap.name == "green"
    assert noisy.contrast_limits == source.contrast_limits
    np.testing.assert_array_equal(noisy.scale, source.scale)
