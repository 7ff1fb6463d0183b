"""NVRTC, headers, diagnostics, signatures and the cache. Gives plain data."""
