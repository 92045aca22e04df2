"""Everything that happens after compilation: back ends, memory, launches, the disk cache and errors."""
