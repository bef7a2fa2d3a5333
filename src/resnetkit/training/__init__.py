"""Recipes, optimisers, the one loop and its checkpoints."""
