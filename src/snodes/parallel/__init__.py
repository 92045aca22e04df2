"""Parallel algorithms, written once in IR for every back end. Their callers own the memory."""
