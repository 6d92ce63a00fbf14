"""The terms of the bound that have a closed form, and the patterns by which a program is known to have them."""
