"""`help` on a metric, on training or on a figure is enough to call it."""

import inspect
import re

import pytest

import gnncal_utils as gu

PARTS = ("gnncal_utils.metrics.", "gnncal_utils.training.", "gnncal_utils.plots.")
PUBLIC = [getattr(module, name) for module in (gu, gu.plots) for name in sorted(module.__all__)]
DOCUMENTED = [value for value in PUBLIC if getattr(value, "__module__", "").startswith(PARTS)]


def described(function):
    """Each parameter's text under `Args:`, in order."""
    section = inspect.getdoc(function).split("Args:\n")[1].split("\n\n")[0]
    return dict(re.findall(r"^    (\w+): (.+(?:\n        .+)*)", section, re.MULTILINE))


@pytest.mark.parametrize("function", DOCUMENTED, ids=lambda function: function.__name__)
def test_every_parameter_is_described_with_its_default(function):
    texts = described(function)
    parameters = inspect.signature(function).parameters
    assert list(texts) == list(parameters)
    for name, parameter in parameters.items():
        default = parameter.default
        if default is parameter.empty:
            continue
        assert "default" in texts[name], name
        for value in default if isinstance(default, tuple) else [default]:
            if isinstance(value, str):
                assert f"`{value}`" in texts[name], name
            elif isinstance(value, bool):
                assert str(value) in texts[name], name
            elif value is not None:
                assert value in map(float, re.findall(r"\d+(?:\.\d+)?", texts[name])), name
