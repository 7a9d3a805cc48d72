"""Runs LLVM on emitted text: llvmlite, vendors' math libraries, and the back ends' subprocess."""
