"""CPU kernels in Numba, as PyTorch operators with gradients."""
