"""`gnncal graph`."""


def graph() -> None:
    raise NotImplementedError
