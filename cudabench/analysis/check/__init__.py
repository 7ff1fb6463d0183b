"""`launch.check`: finding a launch's bugs. Start at `run`."""
