"""`cudabench.build`: files, folders and notebooks as a Python package of kernels, or of a library."""
