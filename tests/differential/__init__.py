"""Generated kernels on which the cpu path must agree with a GPU. See docs/cpu.md for re-recording."""
