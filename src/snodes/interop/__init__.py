"""Lends fields to other libraries: as arrays through DLPack, and to Numba functions."""
