"""Questions about IR that change nothing: its effects, its relative accesses, and its demand for blocks."""
