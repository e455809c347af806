"""The state of annotating and reviewing. It knows no Qt, and the docks only show it."""
