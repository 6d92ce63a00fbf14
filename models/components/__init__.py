"""The optional parts of the aggregate programs, each with its own named priors."""
