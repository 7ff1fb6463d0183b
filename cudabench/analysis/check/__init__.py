"""`launch.check`: finding a launch's bugs."""
