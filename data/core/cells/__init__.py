"""The cells of a relation."""
