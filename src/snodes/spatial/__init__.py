"""Particles sorted by cell."""
