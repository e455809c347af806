"""Brain tissue in MR scans."""
