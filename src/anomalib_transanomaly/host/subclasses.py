"""Keeping the arguments that a user's subclass of the model adds to its constructor."""

import inspect
from collections.abc import Iterator
from itertools import takewhile
from typing import Any

import torch
from lightning.pytorch import LightningModule

from anomalib_transanomaly.scoring.parts import rebuild, to_plain

_STORES = ("_modules", "_parameters", "_buffers")


def _own_classes(kind: type) -> Iterator[type]:
    return takewhile(lambda each: not each.__module__.startswith("anomalib_transanomaly."), kind.__mro__)


def own_methods(kind: type) -> set[str]:
    """Return the names that a user's subclasses define."""
    return {name for each in _own_classes(kind) for name in vars(each)}


def own_parameters(kind: type) -> dict[str, inspect.Parameter]:
    """Return the named parameters of the constructors that come before the plugin's own."""
    found: dict[str, inspect.Parameter] = {}
    for each in _own_classes(kind):
        if "__init__" in vars(each):
            _, *parameters = inspect.signature(vars(each)["__init__"]).parameters.values()
            found = {p.name: p for p in parameters if p.kind not in {p.VAR_POSITIONAL, p.VAR_KEYWORD}} | found
    return found


def own_arguments(model: LightningModule) -> tuple[dict[str, Any], list[str]]:
    """Return the subclass's arguments that a checkpoint can hold, and the names of the given ones that it cannot."""
    plain, others = {}, []
    for name, parameter in own_parameters(type(model)).items():
        if name in model.hparams:
            try:
                plain[name] = to_plain(model.hparams[name])
            except TypeError:
                others += [] if model.hparams[name] is parameter.default else [name]
    return plain, others


def attribute_names(model: LightningModule) -> set[str]:
    """Return the names of a module's attributes of every kind."""
    return set(vars(model)).union(*(vars(model).get(store, ()) for store in _STORES))


def adopt_arguments(model: LightningModule, saved: dict[str, Any], inherited: set[str]) -> LightningModule | None:
    """Give a model the saved values of the subclass's arguments that it was made without.

    Its constructor may do anything with them, so a twin is made and gives up every attribute that is not ``inherited``.

    Returns:
        The twin, if any value differed.
    """
    parameters, (current, _) = own_parameters(type(model)), own_arguments(model)
    adopted = {
        name: rebuild(saved[name])
        for name in current.keys() & saved.keys()
        if current[name] != saved[name] and model.hparams[name] == parameters[name].default
    }
    if not adopted:
        return None
    with torch.random.fork_rng(devices=[]):
        twin = type(model)(**{name: model.hparams[name] for name in parameters if name in model.hparams} | adopted)
    for store, twins in ((vars(model), vars(twin)), *((vars(model)[name], vars(twin)[name]) for name in _STORES)):
        store.update({name: value for name, value in twins.items() if name not in inherited})
    model.hparams.update(adopted)
    return twin
