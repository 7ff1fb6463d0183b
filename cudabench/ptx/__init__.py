"""Reading PTX."""
