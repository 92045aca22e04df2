"""Files that keep fields, arrays and plain values. `docs/checkpoints.md` gives the format."""
