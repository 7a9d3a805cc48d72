"""The trace file, and the spans of the host's threads."""
