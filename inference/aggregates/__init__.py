"""Fitting co-occurrence and crosstab models."""
