"""DICOM: finding series, reading their pixels and stacking their slices."""
