"""Files in the formats of networkx and SciPy, restated as the arguments of `Relation.from_frame`."""

import io
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from cobayes.data.core.cells import arrays, ties
from cobayes.data.core.errors import InputError, require_memory
from cobayes.data.files.grid import FileFormat
from cobayes.data.files.sources import Source, decoded, opened

_FORMATS = {
    "Matrix Market": r"\A%%?matrixmarket ",
    "Pajek": r"^\*vertices\s+\d+",
    "GML": r"^\s*graph\s*\[",
    "GraphML": r"\A\s*<(?s:.*)<graphml|\A\s*<graphml",
    "GEXF": r"\A\s*<(?s:.*)<gexf|\A\s*<gexf",
    "networkx's edge list": r"\A(#.*\n)*[^{\n]+[ \t,]\{('.*)?\}\r?$",
}


def _matrix(text: str, axes: Sequence[str], values: Sequence[str], options: dict[str, Any]) -> dict[str, Any]:
    """Its labels are its own positions, from 1."""
    from scipy.io import mminfo, mmread

    if re.search(r"(?m)^[^%].*\d,\d", text):
        raise InputError("Its numbers have commas, which Matrix Market does not allow.")
    text = re.sub(r"(?i)\A(.*) integer ", r"\1 real ", text)  # or SciPy would read 1e+05 as 1
    content = re.sub(r"(?<=[\d.])[dD](?=[-+]?\d)", "e", "%%MatrixMarket" + text[text.index(" ") :]).encode()
    rows, columns, cells, _, kind, symmetry = mminfo(io.BytesIO(content))
    require_memory(40.0 * cells + 400.0 * (rows + columns), "The matrix", "Check its line of sizes")
    if kind == "pattern" and values:
        raise InputError("It is a pattern, which has no values. Leave out --values.")
    matrix = mmread(io.BytesIO(content), spmatrix=False)
    labels = {axis: np.arange(1, size + 1).astype(str) for axis, size in zip(axes, matrix.shape, strict=False)}
    network = {"directed": False} if symmetry == "symmetric" else {}
    return network | arrays.from_array(
        matrix if values else matrix != 0, axes, values[0] if values else None, labels, network | options
    )


def _pajek(text: str) -> Any:
    import networkx as nx

    text = re.sub(r"(?im)^\s*(%.*)?\n|^\*(arcs|edges)\w*\s*(?=\*|\Z)", "", text + "\n")  # comments, and empty lists
    if [name.casefold() for name in re.findall(r"(?im)^\*(?!vertices|network)(\w+)", text)] not in (
        ["arcs"],
        ["edges"],
        ["matrix"],
    ):
        raise InputError("Of Pajek's lists, it must have either *Arcs, *Edges or a *Matrix. Save it as GraphML.")
    size = re.search(r"(?im)^\*vertices\s+(\d+).*\n(\*)?", text)
    if size and size[2]:  # the vertices have no names
        require_memory(1e3 * int(size[1]), "The graph", "Check its number of vertices")
        text = (
            f"*vertices {size[1]}\n"
            + "".join(f"{at} {at}\n" for at in range(1, int(size[1]) + 1))
            + text[size.end() - 1 :]
        )
    graph = nx.parse_pajek(re.sub(r"(?im)^(\*vertices\s+\d+).*", r"\1", text))
    if size and len(graph) != int(size[1]):
        raise InputError(f"It has {size[1]} vertices, but {len(graph)} names. Give each vertex a name of its own.")
    return graph


def _graph(kind: str, text: str) -> Any:
    import networkx as nx

    if kind == "GML":
        graph = nx.parse_gml(
            re.sub(r"graph\s*\[", "graph [ multigraph 1", text.replace("multigraph 1", ""), count=1), None
        )
    elif kind == "networkx's edge list":
        separator = re.search(r"(.)\{", text)[1].strip(" ") or None  # type: ignore[index]
        lines = [line for line in text.splitlines() if not line.startswith("#")]
        return nx.parse_edgelist(lines, comments=None, delimiter=separator, create_using=nx.MultiDiGraph)
    elif kind == "Pajek":
        return _pajek(text)
    else:
        graph = (
            nx.parse_graphml(text)
            if kind == "GraphML"
            else nx.read_gexf(io.StringIO(text.replace("www.gexf.net/1.3", "gexf.net/1.3")))
        )
    for *_, attributes in graph.edges(data=True):
        attributes |= graph.graph.get("edge_default", {}) | attributes
    for key in ("label", "name"):  # igraph and Gephi number the nodes, and keep their names beside them
        if len(set((names := nx.get_node_attributes(graph, key)).values())) == len(graph):
            return nx.relabel_nodes(graph, names)
    return graph


def read_network(
    path: Source, axes: Sequence[str], values: Sequence[str], form: FileFormat, options: dict[str, Any]
) -> tuple[str, dict[str, Any]] | None:
    """A file's format and its cells, if it has one of these formats."""
    with opened(path) as (file, start, require_size):
        top = start.decode("latin-1").removeprefix("\xef\xbb\xbf")
        kind = next((name for name, sign in _FORMATS.items() if re.search(sign, top, re.I | re.M)), None)
        if kind is None:
            return None
        text = decoded(path, file, require_size, form)
        try:
            if kind == "Matrix Market":
                return kind, _matrix(text, axes, values, options)
            graph = _graph(kind, text)
        except (InputError, Warning, MemoryError):
            raise
        except Exception as error:  # each parser has errors of its own
            raise InputError(f"It cannot be read as {kind}: {error}") from None
    listed = ties.from_networkx(graph, axes, values)
    return kind, listed | ({"directed": None} if kind == "networkx's edge list" else {})
