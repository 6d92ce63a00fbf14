"""What a program may rely on. Run at a release, it writes that release's ``surface.json`` to the file that is named."""

import ast
import enum
import functools
import importlib
import inspect
import json
import sys
import typing
import warnings
from pathlib import Path

import typer
from planted import aggregates, blocks, census, drifting, fit, voters

from cobayes import inference, models
from cobayes.cli.app import app
from cobayes.data import Margins, Relation

PACKAGES = ["analysis", "cli", "data", "inference", "models"]


def _arguments(function, with_defaults=True):
    """Each argument's name, kind, and default: "required", a plain value, or "optional"."""
    found = []
    for each in inspect.signature(function).parameters.values():
        plain = with_defaults and isinstance(each.default, bool | int | float | str | None)
        default = "required" if each.default is each.empty else repr(each.default) if plain else "optional"
        found.append([each.name, each.kind.name, default])
    return found


def names():
    """Every public name, with its arguments if it has any. A model's settings may change their defaults."""
    found = {}
    for package in PACKAGES:
        module = importlib.import_module(f"cobayes.{package}")
        for name in module.__all__:
            value, key = getattr(module, name), f"{package}.{name}"
            is_made_by_us = isinstance(value, type) and issubclass(value, BaseException | inference.Fit)
            found[key] = _arguments(value, package != "models") if callable(value) and not is_made_by_us else None
            if not isinstance(value, type):
                continue
            members = {
                member: getattr(value, member, None)
                for base in value.__mro__
                if base.__module__.startswith("cobayes")
                for member in [*vars(base), *(vars(base).get("__dataclass_fields__", ()))]
                if not member.startswith("_")
            }
            for member, each in members.items():
                is_method = inspect.isroutine(each) and callable(each) and member != "fit"  # it takes private types
                found[f"{key}.{member}"] = _arguments(each) if is_method else None
    return found


def _choices(kind):
    return [str(each) for each in kind] if isinstance(kind, enum.EnumType) else []


def flags():
    """Each command's arguments in order, and its options with their defaults and choices."""
    commands = dict(typer.main.get_command(app).commands)
    for name, command in list(commands.items()):
        commands |= {f"{name} {own}": each for own, each in getattr(command, "commands", {}).items()}
    return {
        name: {
            "|".join([*each.opts, *each.secondary_opts]): {
                "kind": each.param_type_name,
                "default": "required" if each.required else str(each.default),
                "choices": _choices(typing.get_type_hints(command.callback)[each.name]),
            }
            for each in command.params
        }
        for name, command in commands.items()
    }


@functools.cache
def fits():
    """A quick fit of each kind."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", inference.ConvergenceWarning)
        return {
            "BlockFit": fit(models.CorrectedIRM(max_clusters=3), blocks((16, 12))[0], restarts=2),
            "CopulaFit": fit(models.CopulaCooccurrence(factors=2), aggregates(8, items=4), max_steps=8),
            "DirichletFit": fit(models.DirichletCooccurrence(hidden=3), aggregates(8, 4, items=4), max_steps=10),
            "CrosstabFit": fit(models.Crosstab(factors=2), Margins.from_population(census(), 20), max_steps=8),
            "AreaFit": fit(models.AreaCrosstab(), Margins.from_population(voters(6), 10, by="area"), max_steps=8),
        }


@functools.cache
def columns():
    """The columns of each table, the variables of each export, and the figures of each diagnosis."""
    block, copula, dirichlet, crosstab, areas = fits().values()
    ties = Relation.from_frame(drifting(12, 2, 3)[0], ["a", "b", "t"], directed=False, time="t")
    dynamic = fit(models.DynamicIRM(max_clusters=3), ties, restarts=1, max_steps=3)
    factor = fit(models.FactorIRM(max_clusters=3, affinities=2, tastes=2), block.data, restarts=1, max_steps=3)
    cells = block.data.to_frame()[:3]
    tables = {
        "clusters": block.clusters("a"),
        "stability": block.stability("a"),
        "similar": block.similar(0),
        "recommend": block.recommend(0),
        "assign": block.assign(cells.assign(a=99, b=[0, 1, 2])),
        "blocks": block.blocks(),
        "predict": block.predict(cells),
        "profiles": block.profiles("a"),
        "factors": factor.factors("a"),
        "moves": dynamic.moves(),
        "forecast": dynamic.forecast(ties.to_frame()[["a", "b"]][:3]),
        "copula pairs": copula.pairs(),
        "count": copula.count(any_of=["item0", "item1"]).to_frame().T,
        "share": copula.share(all_of=["item0"], given={"all_of": ["item1"]}).to_frame().T,
        "frequency": copula.frequency(["item0", "item1"]),
        "best_reach": copula.best_reach(2),
        "next_overlaps": copula.next_overlaps(2),
        "dirichlet pairs": dirichlet.pairs(),
        "concentrations": dirichlet.concentrations(),
        "table": crosstab.table("x", "y"),
        "tables": crosstab.tables(),
        "rates": crosstab.rates("y", given="x"),
        "area_tables": areas.table(*areas.data.levels, by="area"),
        "check": fit(copula.model, copula.data, method="map").check(folds=2).figures,
    }
    for kind, result in fits().items():
        exported = result.to_arviz(draws=4)
        tables[f"{kind} diagnose"] = result.diagnose().figures
        for group in ("posterior", "prior", "posterior_predictive", "log_likelihood", "observed_data"):
            tables[f"{kind} {group}"] = getattr(exported, group).data_vars if hasattr(exported, group) else []
    return {name: list(table) for name, table in tables.items()}


def imports():
    """What the model and likelihood files import from the package, by module."""
    found, folder = {}, Path(models.__file__).resolve().parent
    shipped = [getattr(models, name) for name in models.__all__]
    for kind in (each for each in shipped if hasattr(each, "setting_names")):
        path = Path(inspect.getfile(kind)).resolve()
        assert path.is_relative_to(folder)
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("cobayes"):
                found.setdefault(node.module, set()).update(alias.name for alias in node.names)
    return {module: sorted(found[module]) for module in sorted(found)}


if __name__ == "__main__":
    parts = {part.__name__: part() for part in (names, flags, columns, imports)}
    lines = {
        name: ",\n".join(f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in part.items())
        for name, part in parts.items()
    }
    Path(sys.argv[1]).write_text("{" + ",\n".join(f'"{name}": {{\n{text}\n}}' for name, text in lines.items()) + "}\n")
