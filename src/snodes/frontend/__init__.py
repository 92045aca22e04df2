"""Python source to IR. Compile-time values stay Python objects, and the rest become IR values."""
