"""Infrastructure for compiled kernels: decorators, SIMD arithmetic and random variates."""
