"""Runs gfx90a and gfx942 machine code with no GPU, under the real HIP runtime. `docs/gpu.md` says how."""
