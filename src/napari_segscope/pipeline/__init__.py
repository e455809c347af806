"""Recipes, and the one runner behind widgets, batches and commands. No Qt is imported here."""
