"""Labelled, validated containers, file readers and data sets."""

from cobayes.data.aggregates import Aggregates
from cobayes.data.core.errors import InputError, InputWarning
from cobayes.data.datasets import load_flights, load_movielens, load_sushi
from cobayes.data.files.aggregate_files import read_aggregates
from cobayes.data.files.grid import FileFormat
from cobayes.data.files.margin_files import read_margins
from cobayes.data.files.relation_files import read_cells, read_relation
from cobayes.data.margins import Margins
from cobayes.data.relation import Relation
from cobayes.data.relations import Relations

__all__ = [
    "Aggregates",
    "FileFormat",
    "InputError",
    "InputWarning",
    "Margins",
    "Relation",
    "Relations",
    "load_flights",
    "load_movielens",
    "load_sushi",
    "read_aggregates",
    "read_cells",
    "read_margins",
    "read_relation",
]
