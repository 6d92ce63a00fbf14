"""Labelled, validated containers, file readers and data sets."""

from cobayes.data.aggregate_files import read_aggregates
from cobayes.data.aggregates import Aggregates
from cobayes.data.datasets import load_flights, load_movielens, load_sushi
from cobayes.data.errors import InputError, InputWarning
from cobayes.data.margin_files import read_margins
from cobayes.data.margins import Margins
from cobayes.data.relation import Relation
from cobayes.data.relation_files import read_cells, read_relation
from cobayes.data.sheets import FileFormat

__all__ = [
    "Aggregates",
    "FileFormat",
    "InputError",
    "InputWarning",
    "Margins",
    "Relation",
    "load_flights",
    "load_movielens",
    "load_sushi",
    "read_aggregates",
    "read_cells",
    "read_margins",
    "read_relation",
]
