"""Errors, atomic files, progress and the thread quota."""
