"""The CUDA runtime library that a program is linked to on the cpu path.

library.cpp, inside the program, sends each call over a `channel` to the `server` in a child process. There
a function in `calls/` answers it, by running `kernels` on the emulator over the program's `allocations`.
"""
