"""IR to IR, one file a pass. `snodes.passes.pipeline` lists them in order."""
