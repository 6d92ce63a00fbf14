"""Large and hostile files, in a process with caps on its memory and its processor time."""

import gzip
import subprocess
import sys
import zipfile

import pytest

CAPPED = """
import resource, sys
resource.setrlimit(resource.RLIMIT_DATA, (1_500_000_000,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (40, 40))
from cobayes.data import InputError, read_relation
for path in sys.argv[1:]:
    try:
        print(read_relation(path, ["a", "b"], ["v"]))
    except InputError as error:
        print(error)
"""
ROWS = [f"u{at},f{at % 7},1\n" for at in range(50_000)]


@pytest.mark.skipif(sys.platform != "linux", reason="the caps are those of Linux")
@pytest.mark.long
def test_each_is_read_or_refused_within_the_caps(file, tmp_path):
    with (
        zipfile.ZipFile(tmp_path / "bomb.xlsx", "w", zipfile.ZIP_DEFLATED) as archive,
        archive.open("x.xml", "w") as part,
    ):
        for _ in range(260):
            part.write(b" " * 2**20)
    wide = "".join(f"u{row}" + ",1.5,," * 6667 + "\n" for row in range(50))
    expected = {
        file('a,b,v\n"' + "long, " * 40_000 + '",x,1\n', "field"): "1 a x 1 b",
        file("a" + "".join(f",f{at}" for at in range(20_001)) + "\n" + wide, "wide"): "50 a x 20,001 b",
        file(
            "".join(["a,b,v\n", *ROWS[:30_000], "," * 5000, "\n", *ROWS[30_000:]]), "commas"
        ): "line 30002: 5,001 field",
        file(gzip.compress(b"x" * 2**20) * 8000, "endless.gz"): "longer than the limit of 16 MB",
        file(gzip.compress(b"a,b\n" * 2**18) * 1000, "many.gz"): "unpacks to more than the limit of 256 MB",
        tmp_path / "bomb.xlsx": "unpacks to more than",
    }
    done = subprocess.run([sys.executable, "-c", CAPPED, *expected], capture_output=True, text=True, check=True)
    for line, text in zip(done.stdout.splitlines(), expected.values(), strict=True):
        assert text in line
