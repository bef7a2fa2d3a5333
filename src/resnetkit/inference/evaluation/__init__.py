"""A classifier on labelled pictures: which to use, its scores, and its calibration."""
