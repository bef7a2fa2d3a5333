"""Plots and self-contained HTML pages, from results that are plain data."""
