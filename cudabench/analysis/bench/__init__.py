"""`launch.bench`: timing a kernel."""
