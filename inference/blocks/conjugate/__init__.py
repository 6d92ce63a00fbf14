"""The terms of the bound that have a closed form."""
