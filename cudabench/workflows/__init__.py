"""What builds on whole programs."""
