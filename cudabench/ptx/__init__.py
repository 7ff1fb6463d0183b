"""Reading PTX: `parser` reads all of a module into `syntax`, and `outline` only its declarations, quickly.

`link` merges modules.
"""
