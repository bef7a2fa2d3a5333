"""Rewrites a model's graph to use the best operators for the device."""
