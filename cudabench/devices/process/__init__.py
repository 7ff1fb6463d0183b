"""A device in a child process, so that a fault or an endless kernel costs only the child."""
