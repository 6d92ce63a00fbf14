"""A large file is read a part at a time, and a rank keeps only its rows. Neither changes what is read."""

import gzip
import logging

import numpy as np
import pandas as pd
import pytest

from cobayes.data import InputError, Relation, read_relation
from cobayes.data.files.relation_files import read_shard

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {"user": [f"u{at % 37}" for at in range(300)], "film": [f"f{at // 37}" for at in range(300)]}
).assign(stars=RNG.integers(1, 50, 300) / 4)
FRAME.loc[250, "film"], FRAME.loc[120, "film"] = "Am\xe9lie", 'Two\nlines, "quoted"' + "\n." * 400
TEXT = FRAME.to_csv(index=False, lineterminator="\n")
FORMS = {
    "plain": TEXT.encode(),
    "windows, with its first accent late": TEXT.replace("\n", "\r\n").encode("cp1252"),
    "old mac": TEXT.replace("\n", "\r").encode(),
    "utf-16": TEXT.encode("utf-16"),
    "gzip": gzip.compress(TEXT.encode(), mtime=0),
    "decimal commas": FRAME.to_csv(index=False, sep=";", decimal=",").encode(),
    "no header, no last line end": TEXT.split("\n", 1)[1].rstrip().encode(),
    "parquet": FRAME.to_parquet(),
}


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    monkeypatch.setattr("cobayes.data.files.sources._BLOCK", 600)
    monkeypatch.setattr("cobayes.data.files.grid.PART_CELLS", 210)


def read(tmp_path, content):
    (tmp_path / "in").write_bytes(content)
    return read_relation(tmp_path / "in", ["user", "film"], ["stars"]).to_frame()


EXPECTED = Relation.from_frame(FRAME, ["user", "film"], ["stars"]).to_frame()


@pytest.mark.parametrize("form", FORMS)
def test_parts_give_the_whole(tmp_path, form):
    pd.testing.assert_frame_equal(read(tmp_path, FORMS[form]), EXPECTED)


def test_notes_in_later_parts_are_skipped_and_counted(tmp_path, caplog):
    text = TEXT.replace("\nu5,f7,", "\n\n# a note\nuser,film,stars\nu5,f7,").replace("\nu5,f5,", "\n\nu5,f5,")
    with caplog.at_level(logging.INFO, "cobayes"):
        pd.testing.assert_frame_equal(read(tmp_path, text.encode()), EXPECTED)
    assert "1 comment line(s); skipped 2 blank line(s); skipped 1 repeated header(s)" in caplog.text


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b"x,y\n", "line 302: 2 field"),
        (b"x,y,1,2\n", "line 302: 4 field"),
        (b"x,y,soon\n", "line 302.*not a number"),
        (b'x,y,"1,5"\n', "line 302.*decimal mark"),
        (b'x,"y,1\n', "never closed"),
        (b"x,\xe9,1\n", "not text in UTF-8"),
        (b"u0,f0,1\n", "more than once"),
    ],
)
def test_a_fault_in_the_last_part_is_found(tmp_path, line, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, TEXT.encode() + line)


@pytest.mark.parametrize("wide", [False, True])
def test_shards_share_out_the_rows(tmp_path, wide):
    frame = FRAME.pivot(index="user", columns="film", values="stars").reset_index() if wide else FRAME
    frame.to_csv(tmp_path / "in.csv", index=False)
    (tmp_path / "unknown.csv").write_text("user,film\nu36,f8\nnew,f0\n")
    source = tmp_path / "in.csv", ["user", "film"], ["stars"], tmp_path / "unknown.csv"
    options = {"layout": "wide" if wide else None, "presence": None, "form": None}
    shards, rows = zip(*(read_shard(*source, (at, 3), **options) for at in range(3)), strict=True)
    assert [shard.shape for shard in shards] == [(13, 11), (13, 11), (12, 11)]
    assert sorted(label for shard in shards for label in shard.labels["user"]) == sorted(rows[2])
    assert sum(shard.unknown.shape[1] for shard in shards) == 2
    joined = pd.concat(shard.to_frame() for shard in shards)
    pd.testing.assert_frame_equal(Relation.from_frame(joined, ["user", "film"], ["stars"]).to_frame(), EXPECTED)
