"""Leaving the host code out of a whole file, since NVRTC refuses any.

A source comes here only once it has failed to compile as it stands. `selection` decides what
device code needs, `headers` does the same for the libraries' headers, and `rewriting` blanks the
rest in place. The reader sees no types and evaluates no #if, so the compiler has the last word: `attempt`
learns from each log what else must go, and `explanation` words the errors that remain.
"""
