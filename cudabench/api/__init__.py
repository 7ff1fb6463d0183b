"""The public objects: a Program holds Kernels, and a configured Kernel is a Launch."""
