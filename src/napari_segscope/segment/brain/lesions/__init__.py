"""White-matter lesions on FLAIR scans."""
