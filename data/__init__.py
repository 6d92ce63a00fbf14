"""Labelled, validated containers, file readers and data sets."""

from cobayes.data.aggregates import Aggregates
from cobayes.data.datasets import load_flights, load_movielens, load_sushi
from cobayes.data.errors import InputError, InputWarning
from cobayes.data.relation import Relation

__all__ = [
    "Aggregates",
    "InputError",
    "InputWarning",
    "Relation",
    "load_flights",
    "load_movielens",
    "load_sushi",
]
