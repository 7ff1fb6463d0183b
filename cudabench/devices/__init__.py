"""What runs a kernel.

`device.Device` is the protocol that `cuda.gpu.Gpu` and `emulated.EmulatedDevice` implement. A
`process.proxy.Proxy` runs either one in a child process, and `selection` chooses among them.
"""
