"""What a tensor core computes: parameters, a slow reference, fast kernels and `matmul`."""
