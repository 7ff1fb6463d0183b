"""The observer behind `check`. It finds bad addresses, races, uninitialised values and misused barriers.

In Python:
    checker          the observer, which joins the rest
    instrumentation  which checks go around each operation, helped by `dataflow`
    shadow_memory    allocates what the checks remember
    findings         puts what they recorded into words

In machine code, which calls Python only to allocate and to read an assert's text:
    records          the records that both sides share; read it first
    accesses         checks each load, store and atomic, and passes it on to `races`
    memory_order     whether one access happens before another
    barriers         checks barriers and warp operations, and records the order that they give
    uninitialised    tracks uninitialised bits through registers, in a second and slower run
"""
