"""Recipes, and the one runner behind widgets, batches and commands. It knows nothing of Qt."""
