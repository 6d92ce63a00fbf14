"""Networks as networkx, igraph, R and SciPy write them."""

import io

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from cobayes.data import FileFormat, InputError, InputWarning, Relation, read_relation

pytestmark = pytest.mark.filterwarnings("ignore::cobayes.data.InputWarning")
AXES = ["a", "b"]
TIES = {("al", "bo"): 2, ("bo", "cy"): 0.5, ("cy", "d\xe9e"): 3}
GRAPH = nx.Graph([(*ends, {"weight": weight}) for ends, weight in TIES.items()])
GRAPH.add_node("eve")
MATRIX = nx.to_pandas_adjacency(GRAPH)
BOTH_WAYS = TIES | {ends[::-1]: weight for ends, weight in TIES.items()}


def ties(relation):
    return relation.to_frame().set_index(list(relation.axes)).iloc[:, 0].to_dict()


def written(write, graph=GRAPH):
    write(graph, saved := io.BytesIO())
    return saved.getvalue()


@pytest.mark.parametrize(("options", "expected"), [({}, BOTH_WAYS), ({"directed": False}, TIES)])
def test_only_the_cells_of_an_adjacency_matrix_that_are_not_zero_are_ties(file, options, expected):
    labels = dict.fromkeys(AXES, MATRIX.index)
    for relation in (
        Relation.from_wide(MATRIX, AXES, **options),
        Relation.from_array(MATRIX.to_numpy(), AXES, labels=labels, **options),
        read_relation(file(MATRIX.to_csv()), AXES, ["weight"], **options),
        read_relation(file(MATRIX.rename_axis("who").to_csv()), AXES, ["weight"], **options),
    ):
        assert (ties(relation), relation.shape, relation.unknown.size) == (expected, (5, 5), 0)
    assert Relation.from_array(np.triu(MATRIX), **options).entries == 3


def test_a_zero_can_still_be_a_value():
    assert Relation.from_wide(MATRIX, zeros="value").entries == 25
    assert Relation.from_array(np.array([[2, 0, 1], [3, 1, 0]])).entries == 6
    assert Relation.from_array(np.array([[2, 0, 1], [3, 1, 0]]), zeros="absent").entries == 4
    holed = MATRIX.mask(MATRIX == 3)
    with pytest.raises(InputError, match=r"zeros='absent'.*zeros='value'"):
        Relation.from_wide(holed, directed=False)
    found = Relation.from_wide(holed, directed=False, zeros="absent")
    assert (found.entries, found.unknown.shape[1]) == (2, 1)
    assert ties(Relation.from_wide(MATRIX.mask(np.tri(5, dtype=bool)), directed=False)) == TIES


@pytest.mark.parametrize(
    "content",
    [
        '"","X1","X2","Ann.Lee"\n"1",0,1,0\n"2",1,0,1\n"Ann Lee",0,1,0\n',
        '"","V1","V2","V3"\n"1",0,1,0\n"2",1,0,1\n"3",0,1,0\n',
    ],
)
def test_columns_that_r_renamed_are_the_rows_nodes(file, content):
    relation = read_relation(file(content), AXES, directed=False)
    assert (relation.shape, relation.codes.T.tolist()) == ((3, 3), [[0, 1], [1, 2]])


@pytest.mark.parametrize("write", [nx.write_pajek, nx.write_gml, nx.write_graphml_xml, nx.write_gexf])
def test_the_formats_of_graphs(file, write):
    relation = read_relation(file(written(write)), AXES, ["weight"])
    assert (ties(relation), relation.shape, relation.directed) == (TIES, (5, 5), False)
    arrows = read_relation(file(written(write, nx.DiGraph([("x", "y"), ("z", "y")]))), AXES)
    assert (arrows.to_frame().to_numpy().tolist(), arrows.directed) == ([["x", "y"], ["z", "y"]], True)
    with pytest.raises(InputError, match=r"cannot be read as|either|vertices"):
        read_relation(file(written(write).replace(b"al", b"bo")[:-25] + b"\n<[ x"), AXES, ["weight"])


def test_pajek_with_bare_vertices_and_an_empty_list(file):
    relation = read_relation(file("% a note\r\n*Vertices 4\r\n*Arcs\r\n*Edges\r\n1 2 1\r\n2 3 4\r\n"), AXES, ["weight"])
    assert (ties(relation), relation.shape, relation.directed) == ({("1", "2"): 1, ("2", "3"): 4}, (4, 4), False)
    with pytest.raises(InputError, match="either"):
        read_relation(file("*Vertices 3\n*Arcs\n1 2\n*Edges\n2 3\n"), AXES)


def test_the_edge_list_of_networkx(file):
    assert ties(read_relation(file(written(nx.write_edgelist)), AXES, ["weight"], directed=False)) == TIES
    assert read_relation(file("0 1 {}\n1 2 {}\n2 3 {}\n"), AXES, directed=False).codes.T.tolist() == [
        [0, 1],
        [1, 2],
        [2, 3],
    ]


def test_an_edge_without_a_weight_has_weight_one(file):
    graph = nx.Graph([("x", "y", {"weight": 2}), ("y", "z", {})])
    for relation in (
        Relation.from_networkx(graph),
        read_relation(file(written(nx.write_edgelist, graph)), AXES, "weight"),
    ):
        assert ties(relation) == {("x", "y"): 2, ("y", "z"): 1}


@pytest.mark.parametrize("count", [4, 12])
def test_sources_that_count_up_are_nodes(file, count):
    path = file("".join(f"{at} {at + 2} 7\n" for at in range(count)))
    expected = [[str(at), str(at + 2)] for at in range(count)]
    for options in ({"directed": True, "shared": AXES}, {"form": FileFormat(header=False)}):
        assert read_relation(path, AXES, **options).to_frame().to_numpy().tolist() == expected
    if count > 9:
        with pytest.raises(InputError, match=r"could number the rows.*--no-header"):
            read_relation(path, AXES)


@pytest.mark.parametrize("banner", ["%", "%%"])
def test_matrix_market_as_fortran_writes_it(file, banner):
    text = banner + "MatrixMarket matrix coordinate real symmetric\n3 3 2\n2 1 1.5D+02\n3 2 2.0d0\n"
    relation = read_relation(file(text), AXES, ["weight"])
    assert (ties(relation), relation.directed) == ({("1", "2"): 150, ("2", "3"): 2}, False)


def test_sparse_forms_agree_with_the_dense():
    dense = np.array([[2, np.nan, 0, 0], [0, 3, 0, 5]])
    for stored in (sparse.csr_array(dense), sparse.bsr_array(dense, blocksize=(2, 2)), sparse.dia_array(dense)):
        assert ties(Relation.from_array(stored)) == {(0, 0): 2, (1, 1): 3, (1, 3): 5}
    assert Relation.from_wide(pd.DataFrame(np.nan_to_num(dense)).astype(pd.SparseDtype(float, 0))).entries == 3


def test_a_column_of_0_and_1_in_a_long_file(file):
    path = file("a,b,bought\nal,x,1\nal,y,0\nbo,y,1\n")
    with pytest.warns(InputWarning, match="a 0 there is absent"):
        assert read_relation(path, AXES).entries == 2
    assert read_relation(path, AXES, ["bought"]).entries == 3
    path = file("a,b,weekend\nal,x,1\nal,y,0\nbo,y,1\n")
    with pytest.raises(InputError, match=r"--presence.*--layout long"):
        read_relation(path, AXES)
    assert read_relation(path, AXES, layout="long").entries == 3


@pytest.mark.parametrize(
    "source",
    [
        "0,2,0\n2,0,3\n0,3,0\n",
        "V1,V2,V3\n0,2,0\n2,0,3\n0,3,0\n",
        ",A,B,C\nA,0,2,0\nB,2,0,3\nC,0,3,0\n",
        "1\t2 2\n2\t3 3\n",
        "1 2 2 # friends\n2 3 3 # foes\n",
        "%%MatrixMarket matrix coordinate integer general\n3 3 2\n1 2 2\n2 3 0.3e+01\n",
        pd.DataFrame([[0, 2, 0], [2, 0, 3], [0, 3, 0]]),
    ],
    ids=range(7),
)
def test_a_path_of_three_nodes(file, source):
    relation = read_relation(file(source) if isinstance(source, str) else source, AXES, ["w"], directed=False)
    assert (relation.codes.T.tolist(), relation.values.tolist()) == ([[0, 1], [1, 2]], [[2], [3]])


def test_a_short_edge_list_is_no_matrix_and_weights_may_be_left_out(file):
    assert read_relation(file("1 2 3\n2 3 1\n3 1 2\n"), AXES, ["w"], shared=AXES).values.tolist() == [[3], [1], [2]]
    with pytest.warns(InputWarning, match="weights are left out"):
        assert read_relation(file(MATRIX.to_csv()), AXES, directed=False).entries == 3


def test_the_default_weight_of_graphml(file):
    graph = nx.Graph([("x", "y", {"weight": 2}), ("y", "z", {})], edge_default={"weight": 5})
    assert read_relation(file(written(nx.write_graphml_xml, graph)), AXES, "weight").values.tolist() == [[2], [5]]
