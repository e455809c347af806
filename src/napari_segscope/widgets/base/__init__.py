"""The package holds the base class of the docks, and the forms, tables and controls they share."""
