"""What a fit to aggregates answers."""
