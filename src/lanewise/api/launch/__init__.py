"""From a call of a kernel to a command on a stream."""
