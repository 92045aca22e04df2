"""Tests of one pass at a time, on IR. `stages.py` makes every call into the compiler."""
