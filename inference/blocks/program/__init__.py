"""Reading a block model's program."""
