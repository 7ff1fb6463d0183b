"""Displays that need a live Jupyter kernel."""
