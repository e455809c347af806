"""The Compare dock, which ranks several methods, or values of one setting, on one image.

A trial is the result of one method, or of one value of the setting, with its scores.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from magicgui.widgets import ComboBox, SpinBox
from napari.layers import Layer
from qtpy.QtCore import QSize
from qtpy.QtGui import QPixmap

from napari_segscope import catalog, io
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.grid import Box, box_shape, whole_box
from napari_segscope.core.masks import non_zero
from napari_segscope.core.notes import noting
from napari_segscope.geometry.binding import labels_on
from napari_segscope.geometry.view import View
from napari_segscope.study import comparison
from napari_segscope.study.slices import scaled_count
from napari_segscope.study.thumbnails import png, thumbnail_of
from napari_segscope.widgets.adapters import layers, scans
from napari_segscope.widgets.adapters.call import NON_ZERO, Call
from napari_segscope.widgets.adapters.class_style import opacity_for, style_of
from napari_segscope.widgets.adapters.output import Output
from napari_segscope.widgets.adapters.source_files import source_file
from napari_segscope.widgets.base.dock import DockWidget, open_widget
from napari_segscope.widgets.base.fields import LiteralEdit, label_of
from napari_segscope.widgets.base.form import Fields
from napari_segscope.widgets.base.labels_table import EditWatch
from napari_segscope.widgets.base.parts import CheckList, Note, allow_shrinking, button, row
from napari_segscope.widgets.base.pickers import LayerPicker, MaskPicker
from napari_segscope.widgets.base.save_button import SaveButton
from napari_segscope.widgets.base.table import Table

# A thumbnail in the table is this many screen pixels wide and high.
_THUMBNAIL_SIZE = 56
_METHODS = "Methods"
_VALUES = "Values of one setting"
_SLICE = "The slice in view"
_WHOLE = "The whole image"


@dataclass(frozen=True)
class _Ranking:
    """The trials in order of rank, with what is needed to show each of them as a layer."""

    trials: list[comparison.Trial]
    thumbnails: list[bytes]
    source: Layer
    mask: Any
    region: Box
    view: View
    notes: list[str]


class CompareWidget(DockWidget):
    """Runs a comparison. A click on a row shows that result as a layer."""

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self.add(Note(self.entry.summary))
        self.image = LayerPicker(self, "image", name="image")
        self.mask = MaskPicker(self, self.image, name="mask")
        self.truth = LayerPicker(self, "labels", name="truth", nothing="None")
        self.rank_by = ComboBox(
            choices=[(catalog.metric(name).title, name) for name in comparison.WITHOUT_REFERENCE],
            tooltip="Without a reference, a ranking is only a hint: look at the pictures too.",
        )
        self.n_classes = SpinBox(value=3, min=2, max=255)
        self.extent = ComboBox(choices=[_WHOLE, _SLICE])
        self.mode = ComboBox(choices=[_METHODS, _VALUES])
        self._inputs = self.add(
            Fields(
                image=self.image,
                mask=self.mask,
                truth=self.truth,
                rank_by=self.rank_by,
                n_classes=self.n_classes,
                run_on=self.extent,
                compare=self.mode,
            )
        )
        titles = {each.name: each.title for each in catalog.METHODS}
        self.methods = self.add(CheckList(titles))
        # These are the methods that the dock itself last ticked.
        self._usual: set[str] = set()
        self.method = ComboBox(choices=[(title, name) for name, title in titles.items()])
        self.setting = ComboBox(choices=self._settings)
        self.values = LiteralEdit(tooltip="Leave it empty to try each choice that the setting has.")
        self.values.native.setPlaceholderText("such as 1.5, 2, 3")
        self._sweep = self.add(Fields(method=self.method, setting=self.setting, values=self.values))
        for field in (self.rank_by, self.extent, self.mode, self.method, self.setting, self.values):
            allow_shrinking(field)
        self.run_bar = self.add_run_bar("Compare", self.run)
        self.open_button = button("", self.open_chosen, "With the same layers and settings")
        self.batch_button = button("Run on a folder…", self._open_batch)
        allow_shrinking(self.open_button)
        self._next_steps = self.add(row(self.open_button, self.batch_button))
        self._next_steps.hide()
        self.table = self.add(Table("comparison.csv"))
        self.table.view.setIconSize(QSize(_THUMBNAIL_SIZE, _THUMBNAIL_SIZE))
        self.output = Output(self.viewer)
        self.add(SaveButton(self, lambda: self.output.layer, self.run_bar.note))
        self._ranking: _Ranking | None = None
        self._chosen: comparison.Trial | None = None

        self.table.row_chosen.connect(lambda row: self.choose(int(row["rank"]) - 1))
        self.method.changed.connect(self.setting.reset_choices)
        self.mode.changed.connect(self._show_mode)
        self.truth.changed.connect(self._show_mode)
        self.image.changed.connect(self._tick_usual_methods)
        # An edit drops the ranking, and nothing is computed again afterwards.
        self._watch = EditWatch(self, self._drop_ranking, lambda: None)
        self.table.about_to_export.connect(self._watch.check)
        self.listen(self.viewer.layers.events.removed, self._on_layer_removed)
        self._ranked_layers: list[Layer] = []
        self._show_mode()
        self._tick_usual_methods()

    def _tick_usual_methods(self) -> None:
        """Tick the usual methods for a 2D or a 3D image, unless the user has changed the ticks."""
        if set(self.methods.ticked) == self._usual:
            self._usual = set(comparison.USUAL_METHODS)
            if self.image.value is not None and self.image.value.ndim == 2:
                self._usual = self._usual - {"tissue"} | {"objects"}
            self.methods.ticked = list(self._usual)

    def _settings(self, _: Any) -> list[tuple[str, str]]:
        parameters = catalog.method(self.method.value).parameters.values()
        return [(label_of(each.name), each.name) for each in parameters if each.is_setting]

    def _show_mode(self) -> None:
        self.methods.setVisible(self.mode.value == _METHODS)
        self._sweep.setVisible(self.mode.value == _VALUES)
        self._inputs.set_shown(self.rank_by, self.truth.value is None)

    def _recipes(self) -> dict[str, io.Recipe]:
        names = self.methods.ticked if self.mode.value == _METHODS else [self.method.value]
        recipes = comparison.each_method(names, n_classes=self.n_classes.value)
        if self.mode.value == _METHODS:
            return recipes
        (base,) = recipes.values()
        parameter = base.main.entry.parameters[self.setting.value]
        values = self.values.value
        if values is None:
            is_boolean = isinstance(parameter.default, bool)
            values = [False, True] if is_boolean else parameter.words
        elif isinstance(values, str):
            values = [word.strip() for word in values.split(",")]
        if not isinstance(values, Sequence) or len(values) < 2:
            raise SegscopeError("Type at least two values to try, with commas between them.")
        return comparison.sweep(base, parameter.name, values)

    def run(self) -> None:
        """Start the comparison in the background."""
        source = self.image.value
        chosen_mask = self.mask.value
        if source is None:
            raise SegscopeError("Open an image first.")
        layers.require_loadable(source, self.entry.title)
        recipes = self._recipes()
        shape = layers.shape_of(source)
        region: Box | None = whole_box(shape)
        if self.extent.value == _SLICE:
            region = layers.region_in_view(self.viewer, source)
        if region is None:
            raise SegscopeError(f"No slice of {source.name!r} is in view; move the slider onto it.")
        box = region
        is_whole = self.extent.value == _WHOLE
        comparison.require_room(box_shape(box), len(recipes))
        # The whole image runs on its file's grid, and so gives what the method's widget will.
        view = scans.view_of(source) if is_whole else scans.IDENTITY_VIEW
        readers = [
            scans.snapshot(each, source, as_shown=not is_whole) if isinstance(each, Layer) else None
            for each in (source, chosen_mask, self.truth.value)
        ]
        spacing = layers.spacing(source, "mm")
        rank_by = self.rank_by.value if self.truth.value is None else None

        def for_region(recipe: io.Recipe) -> io.Recipe:
            """Scale the number of superpixels down to the part of the image that is compared."""
            count = recipe.main.settings.get("n_segments")
            if not count:
                return recipe
            count = scaled_count(count, shape, box, spacing)
            return recipe.with_main(parameters={**recipe.parameters, "n_segments": count})

        def work() -> _Ranking:
            image, *others = (read and read() for read in readers)
            assert image is not None
            # An empty tuple as an index selects the whole array.
            cut = () if is_whole else box
            with noting() as notes:
                mask, truth = (
                    np.asarray(labels_on(scan, image)[cut]) if scan else None for scan in others
                )
            part = np.asarray(image.data[cut])
            trials = comparison.compare(
                replace(image, data=part) if image.stack_axis is None else part,
                {title: for_region(recipe) for title, recipe in recipes.items()},
                truth=truth,
                mask=non_zero(part, image.channel_axis) if chosen_mask == NON_ZERO else mask,
                spacing=image.layout["spacing"],
                channel_axis=image.channel_axis,
                rank_by=rank_by,
            )
            shown = view.show(part, blend=True, colour=source.rgb)
            thumbnails = []
            for trial in trials:
                if trial.labels is None:
                    thumbnails.append(b"")
                    continue
                labels = view.show(trial.labels)
                thumbnail = thumbnail_of(shown, labels, spacing, _THUMBNAIL_SIZE, trial.classes)
                thumbnails.append(png(thumbnail))
            trials = [replace(each, recipe=recipes[each.title]) for each in trials]
            return _Ranking(trials, thumbnails, source, chosen_mask, box, view, notes)

        inputs = source, chosen_mask, self.truth.value
        self._ranked_layers = [each for each in inputs if isinstance(each, Layer)]
        self._watch.watch(self._ranked_layers)
        self.table.clear()
        self.table.caption.say(f"On {source.name!r}:")
        self.run_bar.start(work, self._show)

    def _on_layer_removed(self) -> None:
        if any(each not in self.viewer.layers for each in self._ranked_layers):
            self._drop_ranking()

    def _drop_ranking(self) -> None:
        """Drop the ranking, which takes too long to repeat after every edit."""
        self._ranked_layers = []
        self._watch.watch(())
        self.run_bar.worker.cancel()
        self.table.blank()
        self.table.hide()
        self.run_bar.note.say("The layers have changed; press Compare to rank the methods again.")

    def _show(self, ranking: _Ranking) -> None:
        self._ranking = ranking
        pixmaps = [QPixmap() for _ in ranking.thumbnails]
        for pixmap, thumbnail in zip(pixmaps, ranking.thumbnails, strict=True):
            pixmap.loadFromData(thumbnail)
        table = comparison.ranking_table(ranking.trials)
        self.table.show_frame(table, lambda row: pixmaps[int(row["rank"]) - 1], _THUMBNAIL_SIZE + 4)
        self.choose(0)

    def choose(self, index: int) -> None:
        """Show the result at this index of the ranking."""
        assert self._ranking is not None
        ranking = self._ranking
        source = self._ranking.source
        trial = ranking.trials[index]
        self._chosen = trial
        self.open_button.setText(f"Open {trial.recipe.main.entry.title}")
        self._next_steps.show()
        if trial.labels is None:
            self.run_bar.note.warn(f"{trial.title} failed. {trial.error}")
        else:
            labels = trial.labels
            step = trial.recipe.main
            if ranking.view is scans.IDENTITY_VIEW:
                labels = np.zeros(layers.shape_of(source), trial.labels.dtype)
                labels[ranking.region] = trial.labels
            call = Call(step.entry, {"image": source, "mask": ranking.mask}, {})
            call.set(**step.parameters)
            self.output.labels(
                labels,
                source,
                f"{source.name} comparison",
                record=call.record(trial.report, kind=step.entry.gives),
                view=ranking.view,
                keep=[self.mask.value, self.truth.value],
                opacity=opacity_for(step.entry.gives),
                **style_of(trial.classes),
            )
            message = f"Showing {trial.title}. Click another row to see that one."
            self.run_bar.note.say(" ".join([message, *ranking.notes]))

    def _open_batch(self) -> None:
        assert self._ranking is not None
        assert self._chosen is not None
        mask = self._ranking.mask
        recipe = self._chosen.recipe.with_main(non_zero_mask=mask == NON_ZERO)
        file = source_file(self._ranking.source, self.viewer.layers)
        companions = [] if mask in (None, NON_ZERO) else ["mask"]
        batch = open_widget(self.viewer, "batch")
        batch.take_over(recipe, file and file.parent, companions=companions)

    def open_chosen(self) -> None:
        """Open the chosen method's own widget, with the same layers and settings."""
        assert self._ranking is not None
        assert self._chosen is not None
        form = open_widget(self.viewer, self._chosen.recipe.method).form
        form.set_step(self._chosen.recipe.main)
        for name, value in (("image", self._ranking.source), ("mask", self._ranking.mask)):
            if value in form[name].choices:
                form[name].value = value
