"""What a fitted block model answers."""
