"""Slow, plain NumPy and SciPy versions of the kernels, written from the equations."""
