"""`python -m snodes` is the `snodes` command."""

from snodes.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
