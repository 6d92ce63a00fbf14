"""Sums over cells, at a cost that grows with the listed ones."""
