"""The CPU backend: Numba samples the input, and oneDNN multiplies."""
