"""The classifier and its file, and others' weights."""
