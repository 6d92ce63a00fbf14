"""The people that a copula's fit describes, and how many of them a question is about."""
