"""Digests are saved with runs and sweeps, so they must stay those of the release when code moves."""

import gnncal_utils as gu
from gnncal_utils.core.fingerprint import fingerprint
from gnncal_utils.legacy.modules import RELEASED_MODULE


def test_the_public_names_have_their_released_digest():
    public = {name: getattr(module, name) for module in (gu, gu.experiments) for name in module.__all__}
    public |= {kind.__name__: kind for kind in gu.CALIBRATORS.values() if kind.__module__.startswith("gnncal_utils")}
    assert fingerprint([public[name] for name in sorted(RELEASED_MODULE)]) == "aef850acfb72006f"


def test_a_subclass_of_a_calibrator_has_its_released_digest():
    def subclass(base, heads):
        return type("Mine", (gu.CALIBRATORS[base],), {"heads": heads, "__module__": "mine"})

    assert fingerprint(subclass("gats", 2)) == "0327157b05c595bb"
    assert len({fingerprint(subclass(*each)) for each in (("gats", 2), ("gats", 3), ("cagcn", 2))}) == 3
