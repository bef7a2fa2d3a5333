"""Copies, conflicts and leaks, and a hold-out that keeps copies together."""
