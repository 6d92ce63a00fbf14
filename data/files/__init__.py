"""Reading tables from files, and what each kind of file means."""
