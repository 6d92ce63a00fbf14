"""What the models of one kind share. A new model subclasses one of these."""
