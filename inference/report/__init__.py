"""Plots, reports and notebook views, drawn from what a fit answers."""
