from .adapters.scans import scan_of as scan_of
