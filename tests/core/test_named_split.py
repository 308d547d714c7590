"""A split is found under each of its usual names and layouts, and never misread."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from torch_geometric.data import Data

import gnncal_utils as gu
from gnncal_utils.core.named_split import SeveralSplits, split_from, split_names

NODES = 12
INDICES = [[0, 1, 2], [3, 4], [7, 8, 9, 11]]
MASKS = [np.isin(np.arange(NODES), part) for part in INDICES]


def listed(split):
    return [part.nonzero()[:, 0].tolist() for part in (split.train, split.val, split.test)]


@pytest.mark.parametrize(
    "names",
    [
        "train_mask val_mask test_mask",
        "idx_train idx_val idx_test",
        "train_idx valid_idx test_idx",
        "training_indices validation_indices testing_indices",
        "mask_train mask_dev mask_test",
        "trainIdx valIdx testIdx",
        "train_nid val_nid test_nid",
        "train valid test",
    ],
)
@pytest.mark.parametrize("holder", [dict, Data, SimpleNamespace])
def test_names_and_layouts(names, holder):
    layouts = [INDICES, MASKS, [mask.astype("uint8") for mask in MASKS], [mask[:, None] for mask in MASKS]]
    layouts += [[torch.tensor(part)[None] for part in INDICES], list(map(set, INDICES))]
    for parts in layouts:
        mapping = holder(**dict(zip(names.split(), parts, strict=True)))
        assert listed(split_from(mapping, NODES)) == INDICES
        assert split_names(mapping) == names.split()


def test_one_entry_that_holds_all_parts():
    as_in_ogb = dict(zip(("train", "valid", "test"), INDICES, strict=True))
    assert listed(split_from(Data(split_idx=as_in_ogb), NODES)) == INDICES
    words = np.select(MASKS, ["train", "Valid", "test"], "")
    for column in (words, words.tolist(), words.astype("S"), pd.Series(words)):
        assert listed(split_from({"split": column}, NODES)) == INDICES


@pytest.mark.parametrize("stack", [np.stack, np.column_stack, list])
def test_several_splits_need_an_index(stack):
    names = ("train_masks", "val_masks", "test_masks")
    arrays = {name: stack([np.roll(mask, 1), mask, np.roll(mask, 2)]) for name, mask in zip(names, MASKS, strict=True)}
    assert listed(split_from(arrays, NODES, 1)) == INDICES
    with pytest.raises(SeveralSplits):
        split_from(arrays, NODES)
    with pytest.raises(gu.InputError, match="from 0 to 2"):
        split_from(arrays, NODES, 3)


def test_other_names_are_not_a_split():
    assert split_from({"valid": MASKS[0], "train_pos_edge_index": [[0], [1]], "train_size": 3}, NODES) is None


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"train_mask": MASKS[0], "idx_train": [5, 6]}, "train_mask and idx_train name different nodes"),
        ({"idx_test": [3, 12]}, "idx_test, row 1: 12 is out of range"),
        ({"val_mask": MASKS[0][:5]}, "val_mask is a mask of 5 entries"),
        ({"val_mask": np.ones((3, 5), bool)}, r"val_mask has shape \(3, 5\)"),
        ({"test_ids": [3, 4], "node_ids": np.arange(NODES)[::-1]}, "node_ids or row numbers"),
    ],
)
def test_what_is_unclear_is_refused(arrays, message):
    with pytest.raises(gu.InputError, match=message):
        split_from(arrays, NODES)


def test_calib_nodes_survive_every_way_in_and_out(tmp_path):
    split = gu.Split([0], [1, 2], [5], calib=[3, 4])
    pred = gu.Predictions(logits=[1.0, -1, 2, 3, -2, 1, 0.5], labels=[1, 0, 1, 1, 0, 1, 0], split=split)
    pred.save(tmp_path / "p.npz")
    gu.write_csv(pred, tmp_path / "p.csv")
    found = [pred.split, *(gu.load_predictions(tmp_path / name).split for name in ("p.npz", "p.csv"))]
    found.append(split_from({"idx_train": [0], "val_idx": [1, 2], "test_idx": [5], "calibration_idx": [3, 4]}, 7))
    for each in found:
        assert repr(each) == "Split(train=1, val=2, test=1, calib=2)"
        assert each.calib.nonzero().flatten().tolist() == [3, 4]
    with pytest.raises(gu.InputError, match="calib nodes must serve nothing else"):
        gu.Split([0], [1, 2], [5], calib=[2])


def test_a_drawn_part_leaves_the_calib_nodes_alone(warns):
    graph = gu.load_graph("synthetic").clone()
    whole = gu.public_split(graph)
    graph.train_mask, graph.calib_mask, graph.val_mask, graph.test_mask = whole.train, whole.val, None, None
    with warns("split_completed"):
        split = gu.public_split(graph)
    assert split.calib.equal(whole.val)
    assert split.val.any()
