"""A device in a child process, so that a fault or an endless kernel costs only the child.

A `proxy.Proxy` sends whole launches through a `client.Client` to the `server.Server` in the child. Arrays
travel through shared memory, by `staging`. A repeated small launch needs no message: see `mailbox`.
"""
