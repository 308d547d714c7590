"""`gnncal decide`."""


def decide() -> None:
    raise NotImplementedError
