"""From Python values to a launch.

`binding` checks the arguments and gives a plain `Invocation`, and `dispatch` sends that to a device. `fast`
repeats a launch without checking it again. The rest is what users launch on: memory, streams and graphs.
"""
