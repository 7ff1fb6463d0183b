"""From CUDA C++ to PTX, a CUBIN and the kernels' signatures, all as plain data.

`request` checks the arguments and gathers the headers. `build` turns the request into a `Job`, which the
`cache` answers or a child process from the `pool` compiles. `service` is what that child runs.
"""
