"""What runs a kernel, inside a child process."""
