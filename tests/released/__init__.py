"""The interface that released programs may rely on, and how to read it off the package."""
