"""The widgets that are generated from the functions in the catalog."""
