"""What can be done with a launch besides calling it."""
