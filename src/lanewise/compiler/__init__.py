"""Turns a Python function into code for a target. Importing this loads no LLVM."""
