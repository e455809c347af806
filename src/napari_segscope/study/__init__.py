"""Work across methods and across files: comparing, and batches. It knows nothing of Qt."""
