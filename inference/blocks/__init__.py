"""Fitting block models on sparse data, and what a fitted one answers."""
