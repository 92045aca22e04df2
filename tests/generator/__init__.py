"""Writes random whole programs whose results do not depend on the order of threads, and runs them twice.

`scenes.py` chooses the layouts, `loops.py` writes the kernels, and `running.py` compares the two runs.
"""
