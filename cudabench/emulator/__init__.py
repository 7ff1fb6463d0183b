"""The cpu path: a PTX executor. A kernel becomes a table of steps, each run by a compiled handler."""
