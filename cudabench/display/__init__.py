"""Escaped HTML, plain text and figures for results."""
