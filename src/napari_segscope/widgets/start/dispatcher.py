"""Carries out the offer that the user takes: opens its widget, and fills in the layers.

An offer is a next step that Start suggests (see `offers`). The focus is the image that the user is
working on, with its labels and its folder (see `viewer_state`).
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from napari.layers import Image, Labels, Layer

from napari_segscope import catalog, io
from napari_segscope.core.errors import SegscopeError
from napari_segscope.io.dicom.series import Series
from napari_segscope.io.site_questions import AmbiguousChannelsError
from napari_segscope.widgets.adapters import lineage
from napari_segscope.widgets.adapters.channels import channels_of_file
from napari_segscope.widgets.adapters.layer_order import show_alone
from napari_segscope.widgets.adapters.record import record_of
from napari_segscope.widgets.adapters.shape_regions import IN_VIEW, begin_drawing, is_region
from napari_segscope.widgets.adapters.source_files import note_study, source_file
from napari_segscope.widgets.base.channel_question import ChannelQuestion
from napari_segscope.widgets.base.dock import DockWidget, find_widget, open_widget, reporting
from napari_segscope.widgets.base.parts import Note
from napari_segscope.widgets.base.progress_dialog import run_with_progress
from napari_segscope.widgets.base.regions import open_region, put_back
from napari_segscope.widgets.base.save_button import ask_to_save_layer
from napari_segscope.widgets.start.offers import METHOD_NAMES, SCORE, TEACH, Action, Offer
from napari_segscope.widgets.start.viewer_state import FocusedLayers, find_focused_layers


class ActionDispatcher:
    """Carries out offers, with one handler for each `Action`."""

    def __init__(self, start: DockWidget, note: Note) -> None:
        self._start = start
        self._viewer = start.viewer
        self._note = note
        self.question = ChannelQuestion(note)
        # This is the folder that the user opened, if any.
        self.study: Path | None = None

    def take(self, offer: Offer, focus: FocusedLayers) -> None:
        """Carry out an offer for these layers."""
        handlers: dict[Action, Callable[[Offer, FocusedLayers], object]] = {
            Action.OPEN: self._open,
            Action.BATCH: self._batch,
            Action.BATCH_MODEL: self._batch_model,
            Action.TEACH_NEXT: self._train_on_next_image,
            Action.SAVE_MODEL: lambda *_: self._annotate(focus).save_model(),
            Action.SAVE: self._save,
            Action.REVIEW: lambda *_: find_widget(self._viewer, "batch").review(),
            Action.LABEL_FOLDER: self._label_folder,
            Action.REPORT: lambda *_: find_widget(self._viewer, "batch").open_report(),
            Action.TABLE: lambda *_: open_widget(self._viewer, "review").show_table(),
            Action.EXPORT: lambda *_: open_widget(self._viewer, "review").show_export(),
            Action.DRAW_REGION: self._draw_region,
            Action.IN_REGION: self._in_region,
            Action.ON_WHOLE: self._on_whole,
            Action.MODEL_ON_WHOLE: self._model_on_whole,
            Action.PUT_BACK: lambda *_: self._note.say(put_back(self._viewer, focus.labels)),
        }
        handlers[offer.action](offer, focus)

    def open_folder(self, folder: Path, then: Callable[[], object] | None = None) -> None:
        """Open the first image of a folder, and then call `then`.

        If the folder holds several DICOM series, the user chooses which to open.
        """
        from napari_segscope.study.folder import images_among
        from napari_segscope.widgets.files import offer_choice

        found = run_with_progress(lambda: io.find_scans(folder))
        series: list[io.Source] = [each for each in found if isinstance(each, Series)]
        try:
            images = run_with_progress(lambda: images_among(found, folder))
        except AmbiguousChannelsError as question:
            self._ask_about_channels(question, partial(self.open_folder, folder, then))
            return
        if not images:
            raise SegscopeError(f"There is no scan or picture in {folder}.")
        self.study = folder
        note_study(self._viewer, folder)
        if len(series) > 1 and any(each.path == images[0].path for each in series):
            offer_choice(self._viewer, series, partial(self._show_only, then=then))
        else:
            self._open_image(images[0], then)

    def _ask_about_channels(
        self, question: AmbiguousChannelsError, action: Callable[[], object]
    ) -> None:
        """Ask the user whether some files are channels of one image, and then retry `action`."""

        def try_again() -> None:
            with reporting(self._note):
                action()

        self.question.ask(question, try_again)

    def _open_image(self, source: io.Source, then: Callable[[], object] | None) -> None:
        from napari_segscope.widgets.files import open_source

        open_source(self._viewer, source, partial(self._show_only, then=then))

    def open(self, path: Path, then: Callable[[list[Layer]], object] | None = None) -> None:
        """Open a file or a folder. The reader is imported only now, so that Start opens fast."""
        from napari_segscope.widgets.files import open_path

        open_path(self._viewer, path, then)

    def open_alone(self, path: Path, then: Callable[[], object] | None = None) -> None:
        """Open a file or a folder, and hide the other layers.

        `then` is called afterwards, which is after the user has chosen a series if there are
        several.
        """
        self.open(path, partial(self._show_only, then=then))

    def _show_only(self, opened: list[Layer], then: Callable[[], object] | None) -> None:
        earlier = [each for each in self._viewer.layers if each not in opened]
        for layer in opened:
            layer.visible = True
        self._viewer.layers.selection.active = opened[-1]
        # Labels alone, such as a slide's Zarr folder, belong on an image that is already open.
        has_image = any(isinstance(each, Image) for each in opened)
        if earlier and has_image:
            show_alone(self._viewer, opened)
        if then is not None:
            then()

    def _open(self, offer: Offer, focus: FocusedLayers) -> Any:
        """Open the offer's widget, choose the focused layers in it, and return the widget."""
        widget = open_widget(self._viewer, offer.entry_name)
        if offer.uses_mask:
            widget.choose_layers(image=focus.image, mask=focus.labels)
        elif offer is SCORE and focus.result is not None:
            # The reference was opened last, so it is the focused layer.
            widget.choose_layers(image=focus.image, labels=focus.result, truth=focus.labels)
        elif offer.tool:
            # The tool decides whether to continue with these labels or to start new ones.
            widget.choose_layers(image=focus.image, labels=focus.labels)
            widget.begin_with(offer.tool)
        elif widget.entry in catalog.TOOLS and "like" in widget.pickers:
            # The form itself decides which of two images moves onto the other.
            pass
        else:
            is_method = isinstance(widget.entry, catalog.Method)
            truth = None if is_method else focus.truth
            widget.choose_layers(image=focus.image, labels=focus.labels, truth=truth)
        return widget

    def _draw_region(self, _: Offer, focus: FocusedLayers) -> None:
        begin_drawing(self._viewer, _whole_image(focus))
        self._note.say("Drag a rectangle on the image. The layer's other shapes will do too.")

    def _in_region(self, offer: Offer, focus: FocusedLayers) -> None:
        """Work on the drawn region, or else on what is in view.

        A method takes the region as its mask. Any other tool gets a crop of the image.
        """
        whole = _whole_image(focus)
        if offer.entry_name in METHOD_NAMES:
            widget = open_widget(self._viewer, offer.entry_name)
            widget.choose_layers(image=whole, mask=focus.shapes or IN_VIEW)
            return
        is_copied = focus.image is whole and not offer.tool
        image, labels = open_region(self._viewer, whole, focus.labels if is_copied else None)
        self._viewer.layers.selection.active = labels or image
        if offer.entry_name:
            self._open(offer, replace(focus, image=image, labels=labels))

    def _on_whole(self, offer: Offer, focus: FocusedLayers) -> Any:
        """Open the offer's method on the whole image, and return the method's widget."""
        widget = open_widget(self._viewer, offer.entry_name)
        widget.choose_layers(image=_whole_image(focus))
        if is_region(widget.form["mask"].value):
            widget.form["mask"].value = None
        return widget

    def _model_on_whole(self, offer: Offer, focus: FocusedLayers) -> None:
        model = run_with_progress(self._annotate(focus).session.model())
        form = self._on_whole(offer, focus).form
        form["model"].value = model
        first, *further = channels_of_file(_whole_image(focus), self._viewer.layers)
        form["image"].value = first
        form["more_channels"].value = further

    def _label_folder(self, offer: Offer, focus: FocusedLayers) -> None:
        open_widget(self._viewer, offer.entry_name).open_to_teach(focus.folder)

    def _batch(self, offer: Offer, focus: FocusedLayers) -> None:
        if offer.entry_name:
            open_widget(self._viewer, "batch").take_over(io.Recipe(offer.entry_name), focus.folder)
        else:
            assert focus.labels is not None
            self._batch_like(focus.labels, focus.folder)

    def _batch_like(self, labels: Labels, folder: Path | None) -> None:
        """Open Batch with the steps that made these labels, and with the folder of their mask."""
        layer_list = self._viewer.layers
        provenance = record_of(labels).provenance
        assert provenance is not None
        recipe = io.Recipe(lineage.steps_behind(labels))
        masks = [
            layer_list[each.name]
            for each in provenance.inputs.get("mask", ())
            if each.name in layer_list
        ]
        file = next((each.source.path for each in masks), None)
        batch = open_widget(self._viewer, "batch")
        masks_folder = Path(file).parent if file else None
        batch.take_over(recipe, folder, masks_folder, provenance.companions(), tried=provenance)

    def _annotate(self, focus: FocusedLayers) -> Any:
        """Return the Annotate widget, set to the focused image. Open it if necessary."""
        annotate = find_widget(self._viewer, "annotate")
        if annotate is None:
            annotate = open_widget(self._viewer, "annotate")
        annotate.choose_layers(image=focus.image)
        return annotate

    def _batch_model(self, _: Offer, focus: FocusedLayers) -> None:
        model = run_with_progress(self._annotate(focus).session.model())
        recipe = io.Recipe(catalog.CLASSIFY.name, {"model": model})
        open_widget(self._viewer, "batch").take_over(recipe, focus.folder)

    def _train_on_next_image(self, offer: Offer, focus: FocusedLayers) -> None:
        """Open the folder's next image that is not open yet, and activate the Scribble tool."""
        assert focus.folder is not None
        layer_list = self._viewer.layers
        try:
            images = _images_in(focus.folder, at_any_depth=focus.is_study)
        except AmbiguousChannelsError as question:
            self._ask_about_channels(question, partial(self._train_on_next_image, offer, focus))
            return
        paths = [each.path for each in images]
        current_index = paths.index(focus.file) if focus.file in paths else 0
        opened = {source_file(each, layer_list) for each in layer_list}
        path = next(
            (each for each in paths[current_index:] + paths[:current_index] if each not in opened),
            None,
        )
        if path is None:
            raise SegscopeError(f"Every image in {focus.folder.name!r} is open; open another.")
        self._open_image(
            images[paths.index(path)], lambda: self._open(TEACH, find_focused_layers(self._viewer))
        )

    def _save(self, _: Offer, focus: FocusedLayers) -> None:
        if focus.labels is None:
            raise SegscopeError("There are no labels to save; make or open some first.")
        path = ask_to_save_layer(self._start, self._viewer, focus.labels)
        if path:
            self._note.say(f"Saved {focus.labels.name!r} as {path}.")


def _whole_image(focus: FocusedLayers) -> Image:
    if focus.image is None:
        raise SegscopeError("Open an image first.")
    return lineage.uncropped_image(focus.image)


def _images_in(folder: Path, *, at_any_depth: bool) -> list[io.Source]:
    from napari_segscope.study.folder import images_in

    return run_with_progress(lambda: images_in(folder, at_any_depth=at_any_depth))
