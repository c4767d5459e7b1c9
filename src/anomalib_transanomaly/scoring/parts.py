"""Saving a user's own cue or post-processor as a name and plain values, so that loading runs no code from a file."""

import inspect
from collections.abc import Iterator
from pathlib import PurePath
from typing import Any, Self

from anomalib.models.components import DynamicBufferMixin

from anomalib_transanomaly.errors import UsageError

_PACKAGE = "anomalib_transanomaly"


class Part(DynamicBufferMixin):
    """A module that remembers the arguments that it was made with. Its buffers may change their shape."""

    arguments: dict[str, Any]

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        """Note the arguments by name, with the defaults, which a later version of the class may change."""
        part = super().__new__(cls)
        signature = inspect.signature(cls.__init__)
        bound = signature.bind_partial(part, *args, **kwargs)
        bound.apply_defaults()
        arguments = vars(part)["arguments"] = {}
        for name, value in list(bound.arguments.items())[1:]:
            kind = signature.parameters[name].kind
            if kind == inspect.Parameter.VAR_KEYWORD:
                arguments |= value
            else:
                arguments["*" if kind == inspect.Parameter.VAR_POSITIONAL else name] = value
        return part


def to_plain(value: object) -> Any:
    """Return a value in types that ``weights_only`` loading accepts. A part becomes its class's name and arguments.

    Raises:
        TypeError: If it has no such form.
    """
    if value is None or type(value) in {bool, int, float, str}:
        return value
    if isinstance(value, PurePath):
        return str(value)
    if type(value) in {list, tuple} and isinstance(value, list | tuple):
        return type(value)(map(to_plain, value))
    if isinstance(value, dict):
        return {to_plain(key): to_plain(each) for key, each in value.items()}
    if isinstance(value, Part):
        return describe(value)
    raise TypeError(type(value).__name__)


def describe(part: Part) -> dict[str, Any]:
    """Return what ``rebuild`` needs to make a part again."""
    arguments = {}
    for name, value in part.arguments.items():
        try:
            arguments[name] = to_plain(value)
        except TypeError as error:
            raise UsageError(
                f"{type(part).__name__}'s argument {name} holds a {error}, which a checkpoint cannot keep; use "
                "numbers, text, cues, and lists or dicts of them"
            ) from None
    return {"part": type(part).__name__, "module": _module_of(type(part)), "arguments": arguments}


def rebuild(plain: Any) -> Any:
    """Undo ``to_plain``. A part's class must have been imported: a file cannot make Python import anything."""
    if isinstance(plain, list | tuple):
        return type(plain)(map(rebuild, plain))
    if not isinstance(plain, dict):
        return plain
    if plain.keys() != {"part", "module", "arguments"}:
        return {key: rebuild(each) for key, each in plain.items()}
    named = [kind for kind in _subclasses(Part) if kind.__name__ == plain["part"]]
    # A script is "__main__" when it is run, and has its own name when it is imported.
    if not (kinds := [kind for kind in named if _module_of(kind) == plain["module"]] or named):
        raise UsageError(
            f"The model was trained with {plain['part']} from {plain['module']}, and a checkpoint runs no code. "
            "Import that class before loading it, or score with its OpenVINO export, which needs no Python code"
        )
    arguments = rebuild(plain["arguments"])
    names = list(arguments)
    in_order = [*map(arguments.pop, names[: names.index("*")]), *arguments.pop("*")] if "*" in names else []
    return kinds[-1](*in_order, **arguments)


def _module_of(kind: type) -> str:
    """Our own classes go by the package's name, so that they can move within it."""
    return _PACKAGE if kind.__module__.startswith(f"{_PACKAGE}.") else kind.__module__


def _subclasses(kind: type[Part]) -> Iterator[type[Part]]:
    for subclass in kind.__subclasses__():
        yield subclass
        yield from _subclasses(subclass)
