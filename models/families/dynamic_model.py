"""What block models share whose labels have a cluster at each step."""

from collections.abc import Sequence

from cobayes.data import InputError, Relation
from cobayes.models.families.block_model import BlockModel


class DynamicModel(BlockModel):
    """Its globals also have ``transitions``. All steps are in one cluster, so that they have the same blocks."""

    follows_time = True

    def require_fit_for(self, relations: Sequence[Relation]) -> None:
        name = type(self).__name__
        for relation in relations:
            if relation.time is None or relation.time != relations[0].time:
                raise InputError(f"{name} needs one axis of steps in all its data. Name it with time= (--time).")
            if len(relation.labels[relation.time]) < 2:
                raise InputError(f"{relation.time!r} has only one step, so nothing can move. Use CorrectedIRM.")
            if relation.time in ("label", "cluster", "probability", "stability", "axis"):
                raise InputError(f"The time axis cannot be called {relation.time!r}: results use that name. Rename it.")
            if relation.features:
                raise InputError(f"{name} takes no features. Leave them out, or use CorrectedIRM.")

    def moving_axes(self, relation: Relation) -> tuple[str, ...]:
        return tuple(axis for axis in relation.axes if axis != relation.time)

    def truncation(self, relation: Relation, axis: str) -> int:
        return 1 if axis == relation.time else super().truncation(relation, axis)
