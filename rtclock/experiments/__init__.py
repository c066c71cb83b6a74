"""The papers' experiments, run on the product's own kernels."""
