"""Writing kernels and libraries as Python packages."""
