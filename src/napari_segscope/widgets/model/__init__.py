"""The package holds the state of annotating and reviewing. It uses no Qt; the docks show it."""
