"""Keeping several states in one, each under a prefix of its own."""

from .base import State


def prefixed(state: State, prefix: str) -> State:
    return {prefix + name: value for name, value in state.items()}


def within(state: State, prefix: str) -> State:
    """The entries whose names start with `prefix`, without it."""
    return {name.removeprefix(prefix): value for name, value in state.items() if name.startswith(prefix)}
