"""The device's side of `print`, host calls and `malloc`."""
