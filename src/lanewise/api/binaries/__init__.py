"""`load_module`, and the manifest in our own binaries."""
