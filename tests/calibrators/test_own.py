"""A user's own calibrator gives the right result or a clear error."""

from dataclasses import dataclass, field

import numpy as np
import pytest
import torch

import gnncal_utils as gu

TS = gu.CALIBRATORS["ts"]


def mine(learn=lambda self, pred: {"t": 2}, apply=lambda self, pred, state: pred.logits / state["t"], **more):
    return type("Mine", (gu.Calibrator,), {"name": "mine", "learn": learn, "apply": apply, **more})


def reloaded(calibrator, tmp_path):
    calibrator.save(tmp_path / "saved.npz")
    return gu.load_calibrator(tmp_path / "saved.npz")


@pytest.mark.parametrize(
    "decorators",
    [[], [dataclass], [dataclass(kw_only=True)], [gu.register_calibrator, dataclass]],
    ids=["plain", "dataclass", "keywords", "reversed"],
)
def test_it_reloads_as_itself_however_it_is_decorated(decorators, pred, tmp_path):
    class Mine(gu.Calibrator):
        name: str = "mine"
        share: float = 0.5
        widths: tuple = (1, 2)

        def learn(self, pred):
            return {"t": self.share * self.widths[1], "drawn": np.random.rand(2)}

        def apply(self, pred, state):
            return (pred.logits / state["t"]).numpy()

    for decorate in decorators:
        Mine = decorate(Mine)
    assert gu.register_calibrator(Mine) is Mine
    np.random.rand()
    fitted = gu.make_calibrator("mine", share=2, widths=(1, 3)).fit(pred)
    again = reloaded(fitted, tmp_path)
    assert (type(again), again.share, again.widths) == (Mine, 2, (1, 3))
    assert torch.equal(again.state["drawn"], Mine().fit(pred).state["drawn"])
    torch.testing.assert_close(again.transform(pred).logits, pred.logits / 6)


@pytest.mark.parametrize("decorate", [lambda kind: kind, dataclass])
def test_a_subclass_of_a_built_in_keeps_its_defaults_and_its_parents_checks(decorate, pred, tmp_path):
    @decorate
    class Mine(gu.CALIBRATORS["rbs"]):
        name = "mine"
        bins = 3
        extra: list = field(default_factory=list)

    fitted = Mine().fit(pred)
    with pytest.raises(gu.InputError, match="not registered"):
        fitted.save(tmp_path / "refused.npz")
    assert not list(tmp_path.iterdir())
    gu.register_calibrator(Mine)
    again = reloaded(fitted, tmp_path)
    assert type(again) is Mine
    assert torch.equal(again.transform(pred).probs, gu.make_calibrator("rbs", bins=3).fit(pred).transform(pred).probs)
    with pytest.raises(gu.InputError, match="bins must be"):
        Mine(bins=0)


def test_it_sees_only_what_it_may_and_cannot_harm_the_input(pred):
    seen = []

    def look(self, given, *_):
        seen.append((given.labels >= 0, given.edge_index, given.embedding))
        given.features.zero_()
        return given.logits.mul_(2)

    before = pred.logits.clone(), pred.features.clone()
    kind = mine(lambda self, given: (look(self, given), {})[1], look, needs=("features", "train"))
    assert torch.equal(kind().fit(pred).transform(pred).logits, 2 * before[0])
    assert torch.equal(seen[0][0], pred.split.train | pred.split.val)
    assert all(torch.equal(labelled, pred.split.train) for labelled, *_ in seen[1:])
    assert {part for _, *others in seen for part in others} == {None}
    assert all(map(torch.equal, before, (pred.logits, pred.features)))


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        (mine(name="ts"), "taken"),
        (mine(name="Uncalibrated"), "taken"),
        (mine(name="a/b"), "must be a letter"),
        (type("Mine", (TS,), {}), "name of its own"),
        (type("Mine", (TS,), {"name": "mine", "apply": lambda *_: 0}), "never be called"),
        (type("Mine", (gu.Calibrator,), {"name": "mine", "fit": lambda *_: 0}), "learn and apply"),
        (mine(__init__=lambda self, share=1: None), "own __init__"),
        (mine(__post_init__=lambda self: None), "super"),
        (mine(__annotations__={"share": float}), "needs a default"),
        (mine(needs="edges"), "must be a tuple"),
        (mine(needs=["graph"]), "edges, features"),
        (TS(), "takes a subclass"),
        (mine(learn=lambda self, pred: 2), "must return a dict"),
        (mine(learn=lambda self, pred: {"t": torch.nn.ReLU()}), "array of numbers"),
        (mine(learn=lambda self, pred: {"fallback": 2}), "choose another"),
        (mine(learn=lambda self, pred: setattr(self, "t", 2)), "sets self.t"),
        (mine(apply=lambda self, pred, state: pred.probs), "got probabilities"),
        (mine(apply=lambda self, pred, state: pred), "got Predictions"),
        (mine(apply=lambda self, pred, state: pred.logits[:, 0]), r"got shape \(900,\)"),
        (mine(__annotations__={"link": object}, link=torch.exp), "link of mine cannot be saved"),
        (type("Mine", (TS,), {"name": "mine", "fit": lambda s, p: setattr(s, "t", 2) or TS.fit(s, p)}), "lack self.t"),
    ],
)
@pytest.mark.filterwarnings("ignore::gnncal_utils.CalibrationWarning")
def test_a_mistake_is_named(kind, message, pred, tmp_path):
    with pytest.raises(gu.InputError, match=message):
        gu.register_calibrator(kind)().fit(pred).save(tmp_path / "saved.npz")


def test_a_false_promise_to_keep_the_class_is_reported(pred, warns):
    kind = mine(apply=lambda self, pred, state: 3 * pred.logits + torch.eye(4)[0] / 10, preserves_class=True)
    with warns("class_not_preserved"):
        kind().fit(pred).transform(pred)


def test_running_the_cell_again_replaces_the_class(pred, tmp_path, own_registry):
    def cell(t):
        return gu.register_calibrator(mine(learn=lambda self, pred: {"t": t}))

    fitted = cell(0.5)().fit(pred)
    same = cell(0.5)
    assert type(reloaded(fitted, tmp_path)) is same
    cell(0.25)
    with pytest.raises(gu.InputError, match="fit it again"):
        fitted.save(tmp_path / "saved.npz")
    own_registry()
    with pytest.raises(gu.InputError, match="import the module that registers it"):
        gu.load_calibrator(tmp_path / "saved.npz")
