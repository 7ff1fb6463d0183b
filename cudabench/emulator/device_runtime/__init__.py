"""CUDA's device runtime, with which a kernel launches kernels. It is the version called CDP2.

    calls      answers its functions, which `host_functions` lists, in Python
    streams    the grids that a grid has launched, and the order in which they must run
    copies     the kernels behind cudaMemcpyAsync and cudaMemsetAsync

`launch_tree`, beside this package, runs those grids.
"""
