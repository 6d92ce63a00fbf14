"""Fitting co-occurrence models, and what a fitted one answers."""
