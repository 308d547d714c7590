"""Neighbour batches. Only a batch's seed nodes have their neighbours, so only they give rows."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData
from torch_geometric.nn import MessagePassing

from ..core.arrays import as_indices, as_tensor
from ..core.errors import InputError
from ..core.named_split import split_from
from ..core.split import ALL_PARTS, Split
from .batches import BatchInputs
from .graph import find_edges, find_features
from .hetero import inputs_of
from .inputs import Inputs
from .passes import Passes, Piece, dense_features, joined, joined_labels, labels_in
from .scoring import Scorer


class WholeGraph:
    """The graph that the batches were sampled from."""

    def __init__(self, data: Any, node_type: str | None) -> None:
        self.inputs = inputs_of(data, node_type)
        self.nodes = int(self.inputs.nodes() or self.inputs.own.get("num_nodes") or 0)
        ids = self.inputs.own.held.get("n_id")  # PyG hands these on, in place of the nodes' places
        self.ids = None if ids is None else pd.Index(as_tensor("n_id", ids).numpy())

    def places(self, ids: Tensor) -> Tensor:
        places = ids if self.ids is None else torch.from_numpy(self.ids.get_indexer(ids.numpy()))
        return as_indices("n_id", places, 0, self.nodes - 1, f"the whole graph has {self.nodes:,} nodes")


def whole_graph(loaders: Mapping[str, Any], data: Any, node_type: str | None) -> WholeGraph | None:
    """The user's `data`, or else that of the last loader, if the loaders show theirs."""
    held = {part: getattr(loader, "data", None) for part, loader in loaders.items()}
    graphs = {part: WholeGraph(one, node_type) for part, one in held.items() if isinstance(one, Data | HeteroData)}
    sizes = {part: graph.nodes for part, graph in graphs.items() if graph.ids is None}
    whole = WholeGraph(data, node_type) if data is not None else next(reversed(graphs.values()), None)
    if whole is not None and set(sizes.values()) - {whole.nodes}:
        raise InputError(
            f"the loaders sample graphs with different numbers of nodes, {sizes}, so a node's number does not say "
            "which it is. Give every loader the whole graph, with input_nodes="
        )
    return whole


def _check_depth(scorer: Scorer, batch: BatchInputs, part: str) -> None:
    """A loader for layer-by-layer inference samples one hop, and starves a whole model of its neighbours."""
    counts = batch.targets.held.get("num_sampled_nodes")
    layers = sum(isinstance(module, MessagePassing) for module in scorer.model.modules())
    layers = math.ceil(layers / max(1, len(getattr(batch.inputs.data, "edge_types", []))))
    if counts is not None and part != "rest" and len(counts) - 1 < layers:
        doubt = (
            f"The {part} loader's neighbours end at hop {len(counts) - 1}, but the model has {layers} graph layers. "
            "If they run in a row, these are not its scores on the whole graph: give num_neighbors more entries."
        )
        scorer.doubts += [] if doubt in scorer.doubts else [doubt]


def seeds_piece(passes: Passes, batch: BatchInputs, part: str, whole: WholeGraph | None) -> Piece:
    scores, hidden = passes.run(batch)
    _check_depth(passes.scorer, batch, part)
    layer = hidden.get(len(scores)) or hidden.get(batch.nodes)
    labels = labels_in(batch)
    nodes = as_indices("n_id", as_tensor("n_id", batch.targets.get("n_id")), 0, math.inf, "nodes are numbered from 0")
    seeds = batch.seeds or 0
    piece = Piece(
        part,
        "nodes",
        scores[:seeds].clone(),  # a view would keep the whole batch in memory
        layer and (layer[0], layer[1][:seeds].cpu().clone()),
        None if labels is None else labels[:seeds].reshape(seeds, -1).clone(),
        nodes=nodes[:seeds].clone() if whole is None else whole.places(nodes[:seeds]).clone(),
    )
    if whole is None:
        piece.features = dense_features(batch, seeds)
        edges = find_edges(batch.inputs, [], batch.nodes, passes.scorer.notes)[0]
        piece.edges = None if edges is None else nodes[edges]
    return piece


def seed_nodes(pieces: Sequence[Piece]) -> np.ndarray:
    return np.concatenate([piece.nodes.numpy() for piece in pieces if piece.nodes is not None])


def _split(pieces: Sequence[Piece], nodes: np.ndarray, first: np.ndarray) -> Split:
    """`nodes` are the distinct seeds, and `first` the place of each one's first row."""
    seeds = seed_nodes(pieces)
    parts = np.repeat([piece.part for piece in pieces], [len(piece.scores) for piece in pieces])
    earlier = parts[first][np.searchsorted(nodes, seeds)]
    if (twice := (parts != earlier) & (parts != "rest")).any():
        row = twice.argmax()
        raise InputError(
            f"{len(np.unique(seeds[twice])):,} nodes, such as {seeds[row]}, are seeds of both {earlier[row]} and "
            f"{parts[row]}; give each loader its own input_nodes, or pass one loader of all nodes with split="
        )
    return Split(**{part: parts[first] == part for part in ALL_PARTS})


def _marked_split(own: Inputs, whole: WholeGraph, nodes: np.ndarray) -> Split | None:
    """The split that the whole graph holds, for these nodes."""
    try:
        split = split_from(own.held, whole.nodes)
    except InputError:  # such as several splits, among which the loaders have chosen
        return None
    return split and Split(**{part: getattr(split, part)[nodes] for part in ALL_PARTS})


def _checked_split(split: Split, marked: Split | None, scorer: Scorer) -> Split:
    """The loaders' `split`, held against the `marked` one of the graph."""
    if marked is None:
        return split
    held_out = split.val | split.test | split.calib
    if not held_out.any() and (split.train & (marked.val | marked.test)).any():
        scorer.notes.append("The only loader has seed nodes of several parts, so the split is that of its data.")
        return marked
    if count := int((held_out & marked.train).sum()):
        scorer.doubts.append(
            f"{count:,} seed nodes of the held-out loaders are marked as training nodes in the data, and flatter the "
            "model. Give the loaders input_nodes, or pass split=."
        )
    return split


def _edges_among(edges: Tensor, nodes: np.ndarray) -> Tensor:
    """The edges between these nodes, by their places among them."""
    places = pd.Index(nodes).get_indexer(edges.reshape(-1).numpy()).reshape(2, -1)
    return torch.from_numpy(places[:, (places >= 0).all(0)])


def _rows_of(features: Tensor, nodes: np.ndarray) -> Tensor:
    if len(nodes) == len(features):
        return features
    selectable = features if features.layout == torch.strided else features.to_sparse_coo()
    return selectable.index_select(0, torch.from_numpy(nodes))


def seeds_fields(
    pieces: Sequence[Piece], whole: WholeGraph | None, scorer: Scorer, check_split: bool
) -> tuple[np.ndarray, dict[str, Any]]:
    """Which rows of `pieces` give the seed nodes in order, and the other arguments of `Predictions`."""
    notes = scorer.notes
    nodes, first = np.unique(seed_nodes(pieces), return_index=True)
    split = _split(pieces, nodes, first)
    in_parts = seed_nodes([piece for piece in pieces if piece.part != "rest"])
    if repeats := len(in_parts) - len(np.unique(in_parts)):
        notes.append(f"{repeats:,} seed nodes came again. The first scores of each were kept.")
    reading = {"order": "the seed nodes, by their numbers in the whole graph"}
    # A transform may have hidden labels from the model, so those of the whole graph go first.
    from_whole = whole is not None and whole.inputs.own.names("labels")
    labels = whole.inputs.own.labels(notes) if whole and from_whole else joined_labels(pieces, notes)
    if labels is not None:
        labels = labels[nodes if from_whole else first]
    if whole is None:
        features = joined("x", [piece.features for piece in pieces])
        features = None if features is None or features.ndim > 2 else features[first]
        sampled = [piece.edges for piece in pieces if piece.edges is not None]
        edges = torch.cat(sampled, dim=1).unique(dim=1) if sampled else None
        total = 1 + max(int(nodes[-1]), int(edges.max()) if edges is not None and edges.numel() else 0)
        if edges is not None:
            reading["edges"] = "those of all batches"
            notes.append("The graph is made of the edges that were sampled. data= gives all of them.")
    else:
        own = whole.inputs.own
        total = whole.nodes
        edges, reading["edges"] = find_edges(whole.inputs, [], total, notes)
        features, reading["features"] = find_features(own, [], total, notes)
        features = None if features is None else _rows_of(features, nodes)
        split = _checked_split(split, _marked_split(own, whole, nodes) if check_split else None, scorer)
    fields = {"labels": labels, "split": split, "edge_index": edges, "features": features, "reading": reading}
    if len(nodes) < total:
        notes.append(
            f"Only the {len(nodes):,} seed nodes have rows, and node_ids says which they are. The other nodes and "
            "their edges are left out, so degrees are too low and the tests see less dependence. rest= adds them."
        )
        ids = None if whole is None else whole.inputs.own.held.get("node_ids")
        fields["node_ids"] = nodes if ids is None or len(ids) != total else np.asarray(ids)[nodes]
        fields["edge_index"] = None if edges is None else _edges_among(edges, nodes)
    return first, fields
