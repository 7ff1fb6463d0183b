"""What check and profile add to the executor: steps between a kernel's own, which watch it run."""
