"""What only a CUDA GPU needs: PyTorch's switches, CUDA graphs, and layers fused in Triton."""
