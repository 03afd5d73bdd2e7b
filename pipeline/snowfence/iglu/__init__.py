"""Iglu schemas: finding them, and checking data against them."""

import importlib
from typing import TYPE_CHECKING, Any

from snowfence.iglu.keys import Criterion, SchemaKey

if TYPE_CHECKING:
    from snowfence.iglu.resolver import Schemas
    from snowfence.iglu.schema import Schema

__all__ = ["Criterion", "Schema", "SchemaKey", "Schemas"]

# Opening a lake needs only the keys, and should not wait for the validator and for Arrow.
_ON_FIRST_USE = {"Schema": "schema", "Schemas": "resolver"}


def __getattr__(name: str) -> Any:
    if name not in _ON_FIRST_USE:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_ON_FIRST_USE[name]}"), name)
