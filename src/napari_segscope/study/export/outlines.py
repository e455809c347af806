"""Labels as outlines along the pixels' edges, for QuPath and ImageJ."""

from napari_segscope import io
from napari_segscope.io.outlines.writing import write_outlines
from napari_segscope.study.export.writer import Writer


class GeoJson(Writer):
    """`NAME.geojson`: classes as QuPath's annotations, and objects as its detections."""

    title = "GeoJSON (QuPath)"

    def add(self, name: str, image: io.Scan, labels: io.Scan) -> None:
        """Write one input."""
        write_outlines(self.folder / f"{name}.geojson", labels, image)


class ImageJ(Writer):
    """`NAME_rois.zip`, for the ROI Manager."""

    title = "ImageJ ROIs"

    def add(self, name: str, image: io.Scan, labels: io.Scan) -> None:
        """Write one input."""
        write_outlines(self.folder / f"{name}_rois.zip", labels, image)
