"""Whole CUDA programs, with main() and <<<>>>, built by nvcc and run with or without a GPU."""
