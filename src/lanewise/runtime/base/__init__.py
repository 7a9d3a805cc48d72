"""Locks, finalisers, the current scope and checks of arguments. It knows no stream."""
