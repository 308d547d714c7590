"""Names for users' own methods. They become parts of file names and of table rows."""

import re
from collections.abc import Collection

from ..errors import InputError


def check_name(kind: str, name: object, taken: Collection[str]) -> None:
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z][A-Za-z0-9_.+-]{0,49}", name):
        raise InputError(f"a {kind}'s name must be a letter, then up to 49 letters, digits and _.+-; got {name!r}")
    if name.lower() in taken:
        raise InputError(f"the name {name!r} is taken by a built-in {kind}; choose another")
