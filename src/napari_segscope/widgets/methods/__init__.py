"""The widgets that are made from a catalog function."""
