"""Constants, conversions and access to one element."""
