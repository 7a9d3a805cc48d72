"""Locks, deferred release, the current scope and checks of arguments. It knows no stream."""
