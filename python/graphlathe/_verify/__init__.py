"""Runs an original and a result on the same inputs, and compares. The library starts this in a child process."""
