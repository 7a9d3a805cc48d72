"""Dtypes, sizes and the version of pickles."""
