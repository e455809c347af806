"""The "Find nuclei" widget, which chooses the channel that stains DNA."""

from typing import Any

from napari.layers import Image

from napari_segscope.core.stain_names import dna_channel
from napari_segscope.widgets.adapters.channels import channel_names, channels_of_file
from napari_segscope.widgets.adapters.record import ChannelOf, record_of
from napari_segscope.widgets.methods.method import MethodWidget


class NucleiWidget(MethodWidget):
    """A method widget that chooses the DNA channel of a multichannel file.

    Each channel is a layer of its own. Without this choice, the picker would take the last channel,
    because that layer is on top.
    """

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self._known_channels: set[ChannelOf | None] = set()
        self.form["image"].changed.connect(self._follow_image)
        # A file's channels arrive one by one, and the picker takes the first.
        self.listen(self.viewer.layers.events.inserted, self._choose_among_new_channels)
        self._choose_channel()

    def choose_layers(self, **layers: Any) -> None:
        """Choose these layers, and then the DNA channel of the image's file."""
        super().choose_layers(**layers)
        self._choose_channel()

    def _follow_image(self) -> None:
        """Choose the channel again for a new file. Within a file, the user's choice stays."""
        self.form["more_channels"].value = []
        self.note.say("")
        self._choose_among_new_channels()

    def _choose_among_new_channels(self) -> None:
        if any(record_of(each).channel not in self._known_channels for each in self._channels()):
            self._choose_channel()

    def _choose_channel(self) -> None:
        channels = self._channels()
        self._known_channels = {record_of(each).channel for each in channels}
        if len(channels) < 2:
            return
        names = channel_names(channels)
        index = dna_channel(names)
        self.form["image"].value = channels[index or 0]
        self.form["more_channels"].value = channels[1:] if index is None else []
        if index is None:
            self.note.say(
                "No channel is named after a stain for DNA, so each will be tried. To use one, "
                "choose it as the image and clear More channels, under Advanced."
            )
        else:
            self.note.say(f"It takes the channel {names[index]}, which stains DNA.")

    def _channels(self) -> list[Image]:
        image = self.form["image"].value
        return channels_of_file(image, self.viewer.layers) if image else []
