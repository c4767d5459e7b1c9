"""Keeping dataclasses of arrays and numbers as bytes, from which no code can run."""

from collections.abc import Iterator, Mapping
from dataclasses import is_dataclass
from io import BytesIO
from typing import Any, TypeVar, get_type_hints

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
_Record = TypeVar("_Record")


def packed(record: object) -> bytes:
    """Return a dataclass, and those inside it, as an ``.npz`` file."""
    np.savez_compressed(file := BytesIO(), **dict(_flattened(record)))
    return file.getvalue()


def unpacked(kind: type[_Record], content: bytes) -> _Record:
    """Undo ``packed``."""
    with np.load(BytesIO(content), allow_pickle=False) as arrays:
        return _rebuilt(kind, arrays)


def _flattened(record: object, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name in get_type_hints(type(record)):
        value = getattr(record, name)
        yield from _flattened(value, f"{prefix}{name}.") if is_dataclass(value) else [(prefix + name, value)]


def _rebuilt(kind: Any, arrays: Mapping[str, np.ndarray], prefix: str = "") -> Any:
    values = {}
    for name, hint in get_type_hints(kind).items():
        if is_dataclass(hint):
            values[name] = _rebuilt(hint, arrays, f"{prefix}{name}.")
        else:
            values[name] = float(arrays[prefix + name]) if hint is float else arrays[prefix + name]
    return kind(**values)
