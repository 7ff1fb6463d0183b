"""Tools that run a launch on copies of its arguments and report on it."""
