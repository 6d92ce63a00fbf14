"""Margins for many areas."""
