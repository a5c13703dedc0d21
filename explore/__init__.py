"""Exploration: the programs that rules reach, and the search for the fastest of them."""
