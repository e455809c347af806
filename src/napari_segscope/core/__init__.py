"""The machinery that all methods share: input preparation, compiling, threads and progress."""
