"""Lazy imports: public names that are imported at their first use, which keeps start-up fast."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from importlib import import_module


def lazy_names(namespace: dict[str, object], homes: Mapping[str, str]) -> Callable[[str], object]:
    """Build a module's `__getattr__`. `homes` gives the names in each module of this package, separated by spaces."""

    def attribute(name: str) -> object:
        for home, names in homes.items():
            if name in names.split():
                namespace[name] = getattr(import_module(f"convdoctor.{home}"), name)
                return namespace[name]
        raise AttributeError(f"module {namespace['__name__']!r} has no attribute {name!r}")

    namespace["__dir__"] = lambda: sorted({*namespace, *" ".join(homes.values()).split()})
    return attribute
