"""The experiments on depth, gradients and paths."""
