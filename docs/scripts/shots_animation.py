"""The README's animation: a lesion in the head phantom, outlined and measured from Start."""

import tempfile
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw
from qtpy.QtCore import QPoint

from docs.scripts.stage import IMAGES, wait, wait_for_layout, window
from napari_segscope import io, samples
from napari_segscope.widgets.base.dock import PLUGIN, find_widget, open_widget
from support.hands import Hands

CENTRE, RADIUS = np.array([62, 84, 56]), 13
TURNS = np.linspace(0, 6.1, 22)
STROKES = (
    CENTRE + np.linspace((0, -9, -4), (0, 9, 4), 6),
    CENTRE + 1.55 * RADIUS * np.c_[0 * TURNS, 1.2 * np.sin(TURNS), np.cos(TURNS)],
)
ARROW = np.array([(0, 0), (0, 19), (5, 15), (8, 22), (11, 21), (8, 14), (14, 14)])


def head_with_a_lesion():
    scan = samples.head_phantom(1.2, noise=2.5, field=10).scan
    z, y, x = (np.indices(scan.shape).T - CENTRE).T
    lumps = 1 + 0.15 * np.sin(x / 3) * np.cos(y / 4 + z / 5)
    depth = RADIUS * lumps - np.sqrt(x**2 + (y / 1.25) ** 2 + z**2)
    share = (depth / 2 + 0.5).clip(0, 1)
    return scan.with_data((scan.data * (1 - 0.5 * share) + 125 * share).astype(np.float32))


class Film(Hands):
    """Takes a frame at each move of the mouse, and draws the pointer into it."""

    def __init__(self, viewer):
        super().__init__(viewer)
        self.frames, self.pointer = [], np.array([560, 420])

    def take(self, milliseconds):
        wait(settle=0.15)
        frame = Image.fromarray(self.viewer.screenshot(canvas_only=False, flash=False)[..., :3])
        ImageDraw.Draw(frame).polygon((ARROW + self.pointer).ravel().tolist(), "white", "black")
        self.frames.append((frame, milliseconds))

    def press(self, button):
        for place in np.linspace(self.pointer, _in_window(button, button.rect().center()), 6)[1:]:
            self.pointer = place
            self.take(50)
        self.take(500)
        button.click()

    def _mouse(self, kind, spot, *rest):
        super()._mouse(kind, spot, *rest)
        self.pointer = _in_window(self.canvas, QPoint(int(spot.x()), int(spot.y())))
        self.take(60)

    def save(self, path):
        pictures, durations = zip(*self.frames, strict=True)
        # One palette for all, so that a frame holds only what has changed.
        sheet = Image.fromarray(np.vstack([*pictures[::12], pictures[-1]]))
        palette = sheet.quantize(128, Image.Quantize.MAXCOVERAGE, kmeans=2)
        first, *rest = (p.quantize(palette=palette, dither=Image.Dither.NONE) for p in pictures)
        first.save(path, save_all=True, append_images=rest, duration=durations, loop=0)


def _in_window(widget, point):
    point = widget.mapTo(widget.window(), point)
    return np.array([point.x(), point.y()])


def shot_animation():
    with window(size=(1120, 800)) as viewer, tempfile.TemporaryDirectory() as folder:
        io.write_image(path := Path(folder, "scans", "head.nii"), head_with_a_lesion())
        start = open_widget(viewer, "start")
        (image,) = viewer.open(path, plugin=PLUGIN)
        viewer.dims.point = image.data_to_world(CENTRE)
        wait(settle=1)
        viewer.reset_view()
        film = Film(viewer)
        film.take(1200)
        film.press(start.offer_cards.buttons["Outline a structure"])
        annotate = find_widget(viewer, "annotate")
        wait(lambda: annotate.busy)
        wait_for_layout()
        film.take(600)

        for stroke in STROKES:
            film.drag(*stroke)
            wait(lambda: annotate.busy)
            film.take(700)
        for offset in (4, 8, 11, 6, 0, -6, -10, -5, 0):
            viewer.dims.point = image.data_to_world(CENTRE + np.array([offset, 0, 0]))
            film.take(220)

        film.press(start.follow_ups.buttons["Measure"])
        wait(lambda: find_widget(viewer, "measure").table.busy)
        wait_for_layout()
        film.take(3500)
        film.save(IMAGES / "outline.gif")
