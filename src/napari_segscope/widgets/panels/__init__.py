"""The widgets that do a job of their own."""
