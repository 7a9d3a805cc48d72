"""Optimisations for GPUs."""
