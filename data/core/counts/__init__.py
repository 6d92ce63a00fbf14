"""Totals, margins and the records beside them."""
