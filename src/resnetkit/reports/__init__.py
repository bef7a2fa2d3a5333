"""Plots and HTML pages, from results that are plain data."""
