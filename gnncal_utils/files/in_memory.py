"""Values in memory that go through the readers as a file does."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, eq=False)
class InMemory:
    """A data frame, an array or a dict in place of a file. Messages call it by `name`, as they call a file."""

    name: str
    value: Any

    def __fspath__(self) -> str:
        return self.name

    def __str__(self) -> str:
        return self.name
