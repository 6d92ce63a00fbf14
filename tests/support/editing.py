"""A user's copy of a source file, with edits."""

import importlib.util
from pathlib import Path


def edited(module, folder, *edits):
    """Import a copy of a module in which each (old, new) is replaced."""
    source = Path(module.__file__).read_text(encoding="utf-8")
    for old, new in edits:
        assert source.count(old) == 1, old
        source = source.replace(old, new)
    (folder / "mine.py").write_text(source, encoding="utf-8")
    spec = importlib.util.spec_from_file_location("mine", folder / "mine.py")
    copy = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(copy)
    return copy
