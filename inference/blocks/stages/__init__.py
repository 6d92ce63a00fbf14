"""The stages of one start, each a function from a start to a better one."""
