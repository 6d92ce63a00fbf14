"""The two papers' experiments."""

from cobayes.analysis.papers.running import Report, Trials

__all__ = ["Report", "Trials"]
