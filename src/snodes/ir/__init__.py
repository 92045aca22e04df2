"""The typed, structured IR that the front end builds, the passes rewrite and the back ends print."""
