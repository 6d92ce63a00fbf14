"""What opens the files of older formats."""
