"""Sphinx's settings. The pages are Markdown that GitHub shows too."""

from typing import Any

project = "cobayes"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme, html_title, html_show_copyright = "furo", "cobayes", False

myst_enable_extensions = ["dollarmath"]
myst_fence_as_directive = ["math"]
myst_heading_anchors = 3

default_role = "code"
autodoc_typehints = "none"
autodoc_default_options = {"members": True, "member-order": "bysource"}
napoleon_use_ivar = True
suppress_warnings = ["ref.python"]  # a shape in a docstring, such as (items,), is taken for a type


def _is_foreign(app: Any, what: str, name: str, member: Any, skip: bool, options: Any) -> bool:
    home = getattr(getattr(member, "fget", member), "__module__", None) or "cobayes"
    return skip or not home.startswith("cobayes")


def setup(app: Any) -> None:
    """What a class inherits from another library stays out."""
    app.connect("autodoc-skip-member", _is_foreign)
