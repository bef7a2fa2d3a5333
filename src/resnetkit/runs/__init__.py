"""A run: its settings, its folder, and the steps that lead from one to the other."""
