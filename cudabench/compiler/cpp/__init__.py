"""The reader of C++, built on tree-sitter's CUDA grammar. It reads a file as written, before preprocessing.

`preprocessor` sets comments, literals and directives apart, and `macros` knows what the file's macros stand
for. `declarations` cuts the rest at its brackets, and has `syntax` parse each piece alone, so that a macro
which defeats the grammar spoils one declaration and not the file. An `outline` holds all that for a source
and its headers, and `variables` looks inside functions.
"""
