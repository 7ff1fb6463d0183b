"""The executor's machine code, written as Python that emits LLVM IR."""
