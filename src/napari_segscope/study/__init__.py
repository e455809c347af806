"""Work across methods and files: comparisons, batches, review and export. It does not use Qt."""
