"""Build the wheel from the source distribution, check what it holds, and run the demo from it outside the checkout."""

import os
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

from run import ROOT, SOURCES

RUN = """
import sys, cobayes.cli
assert cobayes.cli.__file__.startswith(sys.argv.pop(1)), cobayes.cli.__file__
cobayes.cli.main()
"""


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        built = subprocess.run(
            [sys.executable, "-m", "build", "--outdir", scratch, ROOT], capture_output=True, text=True
        )
        if built.returncode:
            raise SystemExit(built.stdout + built.stderr)
        (wheel,) = Path(scratch).glob("*.whl")
        held = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
        files = (path for folder in SOURCES for path in (ROOT / folder).rglob("*") if path.is_file())
        expected = {f"cobayes/{path.relative_to(ROOT).as_posix()}" for path in files if path.suffix != ".pyc"}
        if held != expected:
            raise SystemExit(
                f"The wheel lacks {sorted(expected - held)} and should not hold {sorted(held - expected)}."
            )
        site = str(Path(scratch) / "site")
        subprocess.run([sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", site, wheel], check=True)
        command = [sys.executable, "-c", RUN, site, "demo", "--out", "demo"]
        subprocess.run(command, check=True, cwd=scratch, env=os.environ | {"PYTHONPATH": site})
        print(f"{wheel.name}: {len(held)} files, {wheel.stat().st_size / 1e6:.2f} MB; the demo runs from it.")


if __name__ == "__main__":
    main()
