"""Format 1 of a generated Python package: writing it from compiled modules, and reading it back."""
