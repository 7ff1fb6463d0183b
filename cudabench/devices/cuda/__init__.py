"""A GPU, through CUDA's driver and runtime libraries."""
