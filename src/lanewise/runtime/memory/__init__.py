"""The allocator, and transfers."""
