"""Blocks, networks and the table of variants, in plain PyTorch."""
