"""The project's commands, on any system: python scripts/run.py COMMAND [arguments]. `make COMMAND` calls this.

Each sets up the environment that it needs. VENV names its folder, and TORCH_INDEX where a new one gets torch from,
such as PyTorch's index of builds without CUDA.
"""

from __future__ import annotations  # so that an older Python gets as far as the message

import hashlib
import os
import platform
import re
import shutil
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SOURCES = ["analysis", "cli", "data", "inference", "models"]
PYTEST = "pytest --numprocesses auto --maxprocesses 4 --dist worksteal".split()  # noqa: SIM905
COMMANDS: dict[str, tuple[str, list[list[str]]]] = {
    "demo": ("", [["-m", "cobayes.cli", "demo", "--out", "results/demo", "--force"]]),
    "dev": ("dev", []),
    "test": ("dev", [["-m", *PYTEST, "-m", "not long"]]),
    "test-long": ("dev", [["-m", *PYTEST, "-m", "long"]]),
    "test-lowest": ("dev", [["-m", *PYTEST, "-m", "not long"]]),
    "test-newest": ("dev", [["-m", *PYTEST, "-m", "not long"]]),
    "lint": (
        "dev",
        [
            ["-m", "ruff", "check", "."],
            ["-m", "ruff", "format", "--check", "."],
            ["-m", "mypy", *(f"--package=cobayes.{name}" for name in SOURCES)],
        ],
    ),
    "check-wheel": ("dev", [["scripts/check_wheel.py"]]),
    "docs": ("dev", [["-m", "sphinx", "--fail-on-warning", "--fresh-env", "--quiet", "docs", "build/docs"]]),
    "notebooks": ("dev", [["-m", "jupyter", "execute", "--inplace", *map(str, ROOT.glob("notebooks/*.ipynb"))]]),
    "bench": ("bench", [["benchmarks/speed.py"]]),
    "figures": ("bench", [["benchmarks/figures.py"]]),
}
"""The extra that each needs, and what it runs with that environment's Python. The last gets any arguments."""


def call(*words: str | Path) -> None:
    """A failure ends this script with the same status."""
    if status := subprocess.call(words):
        raise SystemExit(status)


def lowest_versions() -> str:
    """Constraints that hold each dependency that users install at its declared floor."""
    import tomllib

    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    extras = project["optional-dependencies"]
    listed = [*project["dependencies"], *extras["files"], *extras["graph"]]
    return "\n".join(re.sub(r">=([\d.]+).*", r"==\1", each) for each in listed)


def create(folder: Path, python: Path, install: list[str | Path]) -> None:
    """A new environment, or none."""
    if folder.exists() and any(folder.iterdir()):
        raise SystemExit(f"{folder} is there, but has no Python that works. Remove it, or set VENV.")
    try:
        venv.create(folder, with_pip=True, symlinks=os.name != "nt")
        if index := os.environ.get("TORCH_INDEX"):
            call(python, *install, "--index-url", index, "--no-deps", "torch")
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise


def set_up(command: str) -> Path:
    """The Python of an environment that has what a command needs."""
    versions = {"test-lowest": lowest_versions(), "test-newest": ""}
    folder = Path(os.environ.get("VENV") or ".venv" + command.removeprefix("test") * (command in versions))
    wanted = versions.get(command, (ROOT / "constraints.txt").read_text(encoding="utf-8"))
    constraints = Path("build") / f"{folder.name}.txt"
    python = folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    install: list[str | Path] = ["-m", "pip", "install", "--quiet", "--no-compile", "--constraint", constraints]

    # The strict editable install links file by file, so it is redone whenever the list of files changes.
    files = sorted(path for name in SOURCES for path in (ROOT / name).rglob("*.*") if path.suffix != ".pyc")
    state = hashlib.sha256(repr([files, wanted, (ROOT / "pyproject.toml").read_bytes()]).encode()).hexdigest()
    extra = COMMANDS[command][0]
    stamp = folder / f".installed-{extra}"
    if python.exists() and stamp.exists() and stamp.read_text() == state:
        return python
    print(f"Installing into {folder}. The first time, that takes some minutes.", flush=True)
    constraints.parent.mkdir(exist_ok=True)
    constraints.write_text(wanted, encoding="utf-8")
    if not python.exists():
        create(folder, python, install)
    call(python, *install, "--editable", f".[{extra}]" if extra else ".", "--config-settings", "editable_mode=strict")
    for each in (stamp, folder / ".installed-"):
        each.write_text(state)
    return python


def main(command: str = "", *arguments: str) -> None:
    if command not in COMMANDS:
        raise SystemExit(f"The commands are: {', '.join(COMMANDS)}")
    if sys.version_info < (3, 11):  # noqa: UP036
        raise SystemExit("cobayes needs Python 3.11 or later. Name another, as in: make PYTHON=python3.12")
    if (sys.platform, platform.machine()) == ("darwin", "x86_64"):
        raise SystemExit("torch has no build for Intel Macs. On Apple silicon, use a Python that is built for it.")
    os.chdir(ROOT)
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # nothing is compiled on installing, so Python must keep its own
    if command.startswith("test"):
        os.environ["OMP_NUM_THREADS"] = "1"
    python, steps = set_up(command).absolute(), COMMANDS[command][1]
    os.environ["PATH"] = os.pathsep.join([str(python.parent), os.environ.get("PATH", "")])
    for step in steps:
        call(python, *step, *(arguments if step is steps[-1] else ()))


if __name__ == "__main__":
    main(*sys.argv[1:])
