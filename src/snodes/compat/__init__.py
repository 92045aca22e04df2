"""What only programs that were written for Taichi need."""
