"""Abstract values, the context and the typing rules."""
