"""Texture and surface instructions, with what an H200 gave for them. `__main__` records that again."""
