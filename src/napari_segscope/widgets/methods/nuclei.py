"""Find nuclei, which goes to the channel that stains DNA."""

from typing import Any

from napari.layers import Image

from napari_segscope.segment.objects.nuclei.channels import dna_channel
from napari_segscope.widgets.adapters.channels import channel_names, channels_of_file
from napari_segscope.widgets.adapters.record import record_of
from napari_segscope.widgets.methods.method import MethodWidget


class NucleiWidget(MethodWidget):
    """A file's channels are layers of their own, of which the last is on top and would be taken."""

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self._chosen_for = ""
        self.form["image"].changed.connect(self._follow_image)
        self._choose_channel()

    def choose_layers(self, **layers: Any) -> None:
        """Choose these layers, and of the image's file the channel of the nuclei."""
        super().choose_layers(**layers)
        self._choose_channel()

    def _follow_image(self) -> None:
        """Within one file the user's choice of a channel stands."""
        channels = self._channels()
        if len(channels) > 1 and self._file_of(channels) != self._chosen_for:
            self._choose_channel()
        else:
            self.form["more_channels"].value = []

    def _choose_channel(self) -> None:
        channels = self._channels()
        if len(channels) < 2:
            return
        self._chosen_for = self._file_of(channels)
        names = channel_names(channels)
        index = dna_channel(names)
        self.form["image"].value = channels[index or 0]
        if index is None:
            self.form["more_channels"].value = channels[1:]
            self.note.say("No channel is named after a stain for DNA, so each will be tried.")
        else:
            self.note.say(f"It takes the channel {names[index]}, which stains DNA.")

    def _channels(self) -> list[Image]:
        image = self.form["image"].value
        return channels_of_file(image, self.viewer.layers) if image else []

    def _file_of(self, channels: list[Image]) -> str:
        channel = record_of(channels[0]).channel
        return channel.file if channel else ""
