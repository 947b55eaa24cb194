"""The GPU backend: Triton kernels that sample and multiply in one step."""
