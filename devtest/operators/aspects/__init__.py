"""The aspects of an operator, in the order in which they run. To add one, write its file and list it here."""

from collections.abc import Iterable

from devtest.operators.aspects import (
    autocast,
    autotuning,
    bounds,
    compile,
    dtypes,
    errors,
    gradients,
    graph,
    huge,
    nan,
    registration,
    reruns,
    sizes,
    values,
    vmap,
)
from devtest.settings import unknown

ASPECTS = (
    values.ASPECT,
    sizes.ASPECT,
    autotuning.ASPECT,
    *gradients.ASPECTS,
    nan.ASPECT,
    reruns.ASPECT,
    registration.ASPECT,
    *compile.ASPECTS,
    autocast.ASPECT,
    vmap.ASPECT,
    dtypes.ASPECT,
    errors.ASPECT,
    # Last, since a failure of these may leave a GPU unusable.
    graph.ASPECT,
    huge.ASPECT,
    bounds.ASPECT,
)


def aspect_names(given: Iterable[str] | str) -> list[str]:
    words = given.split(",") if isinstance(given, str) else given
    names = ["_".join(str(word).lower().replace("-", " ").split()) for word in words]
    known = [aspect.name for aspect in ASPECTS]
    for name in names:
        if name not in known:
            raise unknown("aspect", name, known)
    return names
