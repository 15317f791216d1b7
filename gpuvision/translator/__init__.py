"""A small part of Python, turned into LLVM's language. `functions.py` says which part."""
