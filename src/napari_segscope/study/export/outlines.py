"""Labels as outlines along the pixels' edges, for QuPath and ImageJ."""

from napari_segscope import io
from napari_segscope.io.outlines.writing import write_outlines
from napari_segscope.study.export.writer import Writer


class GeoJson(Writer):
    """Writes `NAME.geojson`, with classes as QuPath annotations and objects as detections."""

    title = "GeoJSON (QuPath)"

    def add(self, name: str, image: io.Scan, labels: io.Scan) -> None:
        """Write one input."""
        write_outlines(self.folder / f"{name}.geojson", labels, image)


class ImageJ(Writer):
    """Writes `NAME_rois.zip`, for ImageJ's ROI Manager."""

    title = "ImageJ ROIs"

    def add(self, name: str, image: io.Scan, labels: io.Scan) -> None:
        """Write one input."""
        write_outlines(self.folder / f"{name}_rois.zip", labels, image)
