"""Trees of levels, their bytes, and the IR that finds, activates and visits their cells."""
