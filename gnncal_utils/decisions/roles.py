from .estimate import assign_roles as deal  # noqa: F401  # moved
