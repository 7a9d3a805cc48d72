"""The caching allocator, and transfers."""
