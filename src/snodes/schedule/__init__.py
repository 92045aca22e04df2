"""Turns parallel loops into groups and lanes, and gives their block-relative accesses tiles."""
