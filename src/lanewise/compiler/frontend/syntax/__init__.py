"""The walk over the syntax tree, and the entry point: `kernel.translate`."""
