"""A stand-in for CUDA's driver and runtime libraries, for `pytest --stand-in` on Linux with no GPU.

It is two real shared libraries, so cuda.bindings and ctypes call it as they would call NVIDIA's, in this
process and in its children. It shows two sm_80 devices and runs their kernels on the emulator.

    install.py   builds the libraries and puts them where a process looks first
    shim.c       every exported function, which only hands its arguments to calls.py
    calls.py     decodes a call, and turns an exception into a status
    driver.py    the cu... functions, and runtime.py the cuda... functions
    the others   the state behind those functions, and CUDA's rules for it

It cannot say how fast anything is, and it never replaces a run on a GPU. Only one kernel runs at a time,
device memory cannot be shared between processes, and kernels cannot reach pinned memory.
"""
