"""One contract for every calibrator, in both recipes. Hsu's fits take long, so they count as slow."""

import subprocess
import sys
import warnings
from dataclasses import fields

import numpy as np
import pytest
import torch

import gnncal_utils as gu
from gnncal_utils.core.notes import caught_notes, codes_of
from gnncal_utils.experiments.protocols.settings import HSU_CALIBRATORS

CASES = [(name, {}) for name in gu.CALIBRATORS] + [(name, {"recipe": "hsu"}) for name in HSU_CALIBRATORS]


def short(name, **options):
    iterates = "max_epochs" in [option.name for option in fields(gu.CALIBRATORS[name])]
    return gu.make_calibrator(name, device="cpu", **({"max_epochs": 15} if iterates else {}) | options)


@pytest.fixture(
    params=[pytest.param(case, marks=[pytest.mark.slow] if case[1] else []) for case in CASES],
    ids=lambda case: "-".join([case[0], *case[1].values()]),
)
def make(request):
    return lambda: short(request.param[0], **request.param[1])


def assert_valid(calibrator, pred):
    result = calibrator.transform(pred)
    assert result.probs.shape == pred.probs.shape
    assert result.probs.dtype == pred.probs.dtype
    assert result.logits.isfinite().all()
    assert (result.probs.sum(1) - 1).abs().max() < 1e-5
    assert torch.equal(result.labels, pred.labels)
    if calibrator.preserves_class:
        assert torch.equal(result.probs.argmax(1), pred.probs.argmax(1))
    return result


def test_gives_new_valid_predictions_and_leaves_the_input_and_random_state(make, pred):
    logits, torch_state, numpy_state = pred.logits.clone(), torch.get_rng_state(), np.random.get_state()[1].copy()
    result = assert_valid(make().fit(pred), pred)
    assert not torch.allclose(result.probs, pred.probs)
    assert torch.equal(pred.logits, logits)
    assert torch.equal(torch.get_rng_state(), torch_state)
    assert np.array_equal(np.random.get_state()[1], numpy_state)


def test_fit_sees_no_test_or_calib_label_and_transform_no_validation_label(make, pred, remake):
    reserved = pred.split.test & (torch.arange(len(pred.labels)) % 2 == 0)
    pred = pred.replace(split=gu.Split(pred.split.train, pred.split.val, pred.split.test & ~reserved, calib=reserved))
    seen = pred.split.train | pred.split.val
    scrambled = remake(pred, labels=torch.where(seen, pred.labels, (pred.labels + 1) % 4))
    training_only = remake(pred, labels=torch.where(pred.split.train, pred.labels, -1))
    assert torch.equal(make().fit(scrambled).transform(training_only).probs, make().fit(pred).transform(pred).probs)


@pytest.mark.slow
@pytest.mark.parametrize(
    "oddity",
    ["no edges", "two classes", "missing class", "constant rows", "all constant", "float64", "huge", "three nodes"],
)
def test_survives_odd_input(make, pred, remake, oddity):
    split, right = pred.split, pred.probs.argmax(1) == pred.labels
    few = torch.cat([(split.val & right).nonzero()[:2], (split.val & ~right).nonzero()[:1]])
    changes = {
        "no edges": {"edge_index": []},
        "two classes": {"logits": pred.logits[:, :2], "labels": torch.where(pred.labels < 2, pred.labels, -1)},
        "missing class": {"split": gu.Split(split.train, split.val & (pred.labels != 1), split.test)},
        "constant rows": {"logits": pred.logits * (torch.arange(len(right)) % 3 > 0)[:, None]},
        "all constant": {"logits": torch.zeros_like(pred.logits)},
        "float64": {"logits": pred.logits.double(), "embedding": pred.embedding.double()},
        "huge": {"logits": pred.logits * 500},
        "three nodes": {"split": gu.Split(split.train, few, split.test)},
    }
    odd = remake(pred, **changes[oddity])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", gu.CalibrationWarning)
        assert_valid(make().fit(odd), odd)


@pytest.mark.parametrize(
    ("pick", "code"), [(torch.argmax, "validation_all_right"), (torch.argmin, "validation_mostly_wrong")]
)
def test_a_fit_that_cannot_succeed_warns_and_keeps_the_class(make, pred, remake, pick, code, warns):
    hopeless = remake(pred, labels=pick(pred.logits, dim=1))
    with warns(code):
        calibrator = make().fit(hopeless)
    result = assert_valid(calibrator, hopeless)
    assert torch.equal(result.probs.argmax(1), pred.probs.argmax(1))
    assert (result.probs.amax(1) <= pred.probs.amax(1) + 1e-6).all()


@pytest.mark.slow
@pytest.mark.parametrize("scale", [0.5, 35])
@pytest.mark.parametrize("name", sorted(set(gu.CALIBRATORS) - {"gets", "wats", "simi_mailbox"}))
def test_defaults_correct_under_and_over_confidence(name, scale, pred, remake):
    bad = remake(pred, logits=pred.logits * scale)
    assert gu.nll(*short(name).fit(bad).transform(bad).scored()) < 0.9 * gu.nll(*bad.scored())


@pytest.mark.slow
@pytest.mark.parametrize("name", ["gets", "wats", "simi_mailbox"])
def test_those_stopped_on_training_nodes_correct_under_confidence(name, pred):
    assert gu.ece(*short(name, max_epochs=100, lr=0.02).fit(pred).transform(pred).scored()) < 0.7 * gu.ece(
        *pred.scored()
    )


@pytest.mark.slow
def test_saved_calibrators_give_the_same_output_in_a_new_process(pred, tmp_path):
    pred.save(tmp_path / "pred.npz")
    expected = []
    for number, (name, options) in enumerate(CASES):
        calibrator = short(name, **options).fit(pred)
        calibrator.save(tmp_path / f"{number}.npz")
        assert dict(np.load(tmp_path / f"{number}.npz", allow_pickle=False))
        expected.append(calibrator.transform(pred).probs)
    auto = [name for name, _ in CASES].index("auto")
    script = f"""
import sys, gnncal_utils as gu, numpy as np
pred = gu.load_predictions("pred.npz")
gu.load_calibrator("{auto}.npz").transform(pred)
assert "support_ts" in list(gu.CALIBRATORS)
assert "gnncal_utils.legacy.calibrators" not in sys.modules, "only an old name or file imports it"
loaded = [gu.load_calibrator(f"{{n}}.npz", device="cpu") for n in range({len(CASES)})]
np.save("out.npy", [calibrator.transform(pred).probs.numpy() for calibrator in loaded])
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    np.testing.assert_allclose(np.load(tmp_path / "out.npy"), torch.stack(expected), atol=1e-6)


def test_a_fit_is_handed_over_whole(make, pred):
    fitted = make().fit(pred)
    other = make().load_fit(*fitted.dump_fit())
    assert (other.class_names, other.record) == (fitted.class_names, fitted.record)
    assert torch.equal(other.transform(pred).logits, fitted.transform(pred).logits)


def test_rows_gives_the_results_of_those_rows_in_their_order(make, pred):
    named = pred.replace(node_ids=range(1000, 1900), groups={"half": np.arange(900) // 450})
    calibrator = make().fit(named)
    rows = np.random.default_rng(0).permutation(900)[:300]
    part = calibrator.transform(named, rows=rows)
    torch.testing.assert_close(part.probs, calibrator.transform(named).probs[rows], atol=1e-5, rtol=0)
    assert (part.node_ids[0], part.groups["half"][0]) == (str(1000 + rows[0]), str(rows[0] // 450))
    assert torch.equal(part.mask(), pred.mask()[rows])


def test_a_part_of_the_graph_does_no_harm_or_gets_a_warning(make, weak):
    """The logits are exact, but each batch has only the edges inside it."""
    calibrator = make().fit(weak.replace(split=gu.Split(val=weak.split.val)) if "support" in make().name else weak)
    batches = np.array_split(np.flatnonzero(weak.split.test), 8)
    with caught_notes() as warned:
        probs = torch.cat([calibrator.transform(cut_out(weak, batch)).probs for batch in batches])
    if calibrator.name in ("auto", "consensus", "consensus_free"):
        ts = gu.make_calibrator("ts").fit(weak).transform(weak)
        assert gu.nll(probs, weak.scored()[1]) < 0.9 * gu.nll(*ts.scored())
    elif "edges" in calibrator.needs + calibrator.uses:
        assert "degrees_moved" in codes_of(warned)
    else:
        torch.testing.assert_close(probs, calibrator.transform(weak).scored()[0], atol=1e-5, rtol=0)


def cut_out(pred, rows):
    own = {name: getattr(pred, name)[rows] for name in ("logits", "embedding", "features")}
    return gu.Predictions(**own, edge_index=pred.adjacency[rows][:, rows])


@pytest.mark.filterwarnings("error::gnncal_utils.ShiftWarning")
def test_an_update_corrects_a_shift_and_can_be_saved(make, pred, tmp_path):
    old = make().fit(pred)
    before = old.transform(pred).probs
    new_rows = np.flatnonzero(pred.split.test)
    moved = pred.replace(logits=8 * pred.logits, split=gu.Split(pred.split.train, new_rows[:150], new_rows[150:]))
    old.update(moved).save(tmp_path / "new.npz")
    after = assert_valid(gu.load_calibrator(tmp_path / "new.npz", device="cpu"), moved)
    with warnings.catch_warnings(action="ignore", category=gu.ShiftWarning):
        assert gu.nll(*after.scored()) < 1.01 * gu.nll(*old.transform(moved).scored())
    assert torch.equal(old.transform(pred).probs, before)


def beside_a_stranger(pred):
    """The graph, shuffled, after an unrelated component with other scores, features, degrees and class shares."""
    rng = np.random.default_rng(0)
    added, nodes = 700, len(pred.labels)
    order = torch.from_numpy(rng.permutation(nodes))
    place = added + order.argsort()

    def joined(own, new):
        return torch.cat([torch.as_tensor(new).to(own.dtype), own[order]])

    larger = gu.Predictions(
        logits=joined(pred.logits, rng.normal(size=(added, 4)) * 9 + [6, 0, 0, 0]),
        labels=joined(pred.labels, np.zeros(added)),
        split=gu.Split(joined(pred.split.train, rng.random(added) < 0.5)),
        edge_index=torch.cat([torch.from_numpy(rng.integers(added, size=(2, 30_000))), place[pred.edge_index]], 1),
        features=joined(pred.features, rng.random((added, pred.features.shape[1])) * 3),
        embedding=joined(pred.embedding, rng.normal(size=(added, 16)) * 20),
    )
    return larger, place


def test_classes_are_matched_by_name(make, pred):
    calibrator, order = make().fit(pred.replace(class_names="abcd")), [2, 0, 3, 1]
    labels = torch.tensor(order).argsort()[pred.labels]
    shuffled = pred.replace(logits=pred.logits[:, order], labels=labels, class_names="cadb")
    torch.testing.assert_close(calibrator.transform(shuffled).probs, calibrator.transform(pred).probs[:, order])


@pytest.mark.filterwarnings("ignore::gnncal_utils.ShiftWarning")
def test_an_unrelated_component_and_a_new_numbering_change_nothing(make, weak):
    pred = weak
    calibrator = make().fit(pred)
    larger, place = beside_a_stranger(pred)
    torch.testing.assert_close(
        calibrator.transform(larger).probs[place], calibrator.transform(pred).probs, atol=1e-4, rtol=0
    )


@pytest.mark.parametrize(
    "name", [name for name, kind in gu.CALIBRATORS.items() if "features" in kind.needs + kind.uses]
)
def test_other_feature_widths_are_refused_and_the_sparse_form_is_the_same(name, weak):
    pred = weak
    calibrator = short(name).fit(pred)
    with pytest.raises(gu.InputError, match="features of 120 columns, but these predictions have 5"):
        calibrator.transform(pred.replace(features=pred.features[:, :5]))
    sparse = calibrator.transform(pred.replace(features=pred.features.to_sparse()))
    torch.testing.assert_close(sparse.probs, calibrator.transform(pred).probs)


def test_a_fit_warns_exactly_when_it_raises_the_validation_nll(make, pred):
    scaled = gu.make_calibrator("ts").fit(pred).transform(pred)
    sharp = pred.replace(logits=2 * scaled.logits)
    with caught_notes() as caught:
        calibrator = make().fit(sharp)
    raised = gu.nll(*calibrator.transform(sharp).scored("val")) > 1.0001 * gu.nll(*sharp.scored("val"))
    assert raised == ("nll_raised" in codes_of(caught))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::gnncal_utils.CalibrationWarning")
def test_every_kind_of_mask_gives_probability_zero_and_the_same_result(make, pred):
    rng = np.random.default_rng(0)
    masked = torch.from_numpy(rng.random(pred.logits.shape) < 0.3)
    masked[torch.arange(len(masked)), pred.labels] = False
    results = []
    for value in (-torch.inf, torch.finfo(torch.float32).min, -1e4):
        limited = pred.replace(logits=pred.logits.masked_fill(masked, value))
        results.append(make().fit(limited).transform(limited))
        assert (results[-1].probs[masked] == 0).all()
        assert (results[-1].probs.sum(1) - 1).abs().max() < 1e-5
        assert torch.equal(results[-1].probs, results[0].probs)
    if getattr(make(), "recipe", "default") == "default" and make().name not in ("gets", "wats", "simi_mailbox"):
        assert gu.nll(*results[0].scored()) < gu.nll(*limited.scored())


OTHER_VALUES = {
    "lr": 0.05,
    "weight_decay": 0.5,
    "max_epochs": 2,
    "recipe": "hsu",
    "dropout": 0.1,
    "without": ["sorting"],
}
OTHER_VALUES |= {"penalty": 3.0, "gamma": 0.003, "margin": 0.5, "balance": 100.0}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "option"),
    [
        (name, option.name)
        for name, kind in gu.CALIBRATORS.items()
        for option in fields(kind)
        if option.name not in ("seed", "device", "stop", "patience")
    ],
)
def test_every_option_changes_the_result(name, option, pred):
    usual = short(name)
    value = OTHER_VALUES.get(option) or getattr(usual, option) + 1
    lasting = {"stop": "val"} if hasattr(usual, "stop") and name != "simi_mailbox" else {}
    results = [short(name, **lasting, **change).fit(pred).transform(pred).probs for change in ({}, {option: value})]
    assert not torch.equal(*results)


@pytest.mark.slow
def test_seed_stop_patience_and_each_ablation_change_gats(pred):
    changes = [{}, {"seed": 1}, {"stop": "train"}, {"stop": "holdout"}, {"patience": 1}]
    changes += [{"without": part} for part in ("t0", "gamma", "relative_confidence", "attention", "sorting")]
    losses = [
        gu.nll(*short("gats", max_epochs=60, lr=0.1, **change).fit(pred).transform(pred).scored()) for change in changes
    ]
    assert len(set(losses)) == len(changes)


def test_the_table_of_calibrators_acts_as_a_read_only_dict():
    table = dict(gu.CALIBRATORS)
    assert [kind.name for kind in table.values()] == list(table) == list(reversed(gu.CALIBRATORS))[::-1]
    assert gu.CALIBRATORS | {} == gu.CALIBRATORS.copy() == table
    with pytest.raises(TypeError):
        gu.CALIBRATORS["mine"] = table["ts"]


def test_misuse_is_named(pred, remake):
    bare = gu.Predictions(logits=pred.logits, labels=pred.labels, split=pred.split)
    narrow = remake(pred, logits=pred.logits[:, :3], labels=pred.labels.clamp(max=2))
    calls = {
        "must be one of ts, vs": lambda: gu.make_calibrator("platt"),
        "no option 'heeds'": lambda: gu.make_calibrator("gats", heeds=2),
        "heads must be a whole number": lambda: gu.make_calibrator("gats", heads=0),
        "weight_decay must be a finite number": lambda: gu.make_calibrator("gats", weight_decay="5e-4"),
        "not fitted": lambda: short("ts").transform(pred),
        "needs labelled validation nodes": lambda: short("ts").fit(remake(pred, split=None)),
        "gats needs the graph": lambda: short("gats").fit(bare),
        "gets needs node features": lambda: short("gets").fit(remake(pred, features=None)),
        "fitted on the classes": lambda: short("ts").fit(pred).transform(narrow),
        "was fitted with the graph, which these predictions lack": lambda: (
            short("support_ts").fit(pred).transform(bare)
        ),
        "fitted with an embedding of 16": lambda: short("lore").fit(pred).transform(bare),
        "training nodes": lambda: short("vs", recipe="hsu").fit(remake(pred, split=gu.Split(val=pred.split.val))),
    }
    for message, call in calls.items():
        with pytest.raises(gu.InputError, match=message):
            call()
