"""The terms of the bound that are fitted by gradient."""
