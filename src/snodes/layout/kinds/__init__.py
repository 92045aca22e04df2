"""One file for each kind of node. `snodes.layout.level` says what a kind supplies."""
