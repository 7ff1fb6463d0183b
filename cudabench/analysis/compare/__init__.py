"""`launch.compare`: one launch on several paths, against each other and against expected values."""
