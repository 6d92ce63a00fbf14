"""Print pip constraints that hold each dependency that users install at its declared floor."""

import re
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parent.parent / "pyproject.toml").read_text(encoding="utf-8"))["project"]
extras = project["optional-dependencies"]
for requirement in [*project["dependencies"], *extras["files"], *extras["graph"]]:
    print(re.sub(r">=([\d.]+).*", r"==\1", requirement))
