"""The command, the self-test, the options of the examples, and the loop that resumes a run."""
