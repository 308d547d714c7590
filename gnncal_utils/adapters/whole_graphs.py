"""Batches of whole graphs. A row is a graph; or a node, if the model classifies the nodes of many graphs."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from ..core.errors import InputError
from ..core.named_split import split_names
from ..core.split import ALL_PARTS, Split
from .batches import BatchInputs
from .graph import find_edges
from .passes import Passes, Piece, dense_features, joined, joined_labels, labels_in


def graphs_piece(passes: Passes, batch: BatchInputs, part: str) -> Piece:
    scores, hidden = passes.run(batch)
    rows = len(scores)
    layer = hidden.get(rows)
    labels = labels_in(batch)
    about = "graphs" if rows == batch.graphs else "nodes"
    if labels is not None:
        # Graphs may each hold a one-hot vector, which PyG puts end to end.
        one_hot = about == "graphs" and labels.shape == (scores.numel(),) and len(labels) != batch.nodes
        if len(labels) != rows and not one_hot:
            raise InputError(
                f"a batch of {batch.graphs} graphs and {batch.nodes} nodes has labels of shape {tuple(labels.shape)}, "
                f"but the model gives {rows} rows, not a row for each label. Multi-label output is not supported"
            )
        labels = labels.reshape(rows, -1)
    piece = Piece(part, about, scores, layer and (layer[0], layer[1].cpu()), labels)
    if about == "nodes":
        if names := split_names(batch.targets.held):
            raise InputError(
                f"the batches hold {names[0]} and no batch_size, so they look like parts of one graph, whose nodes "
                "are not all of one part. Use from_model on the whole graph, or a NeighborLoader for each part"
            )
        piece.features = dense_features(batch, rows)
        piece.edges = find_edges(batch.inputs, [], rows, passes.scorer.notes)[0]
    return piece


def graphs_fields(pieces: Sequence[Piece], notes: list[str]) -> dict[str, Any]:
    """The arguments of `Predictions`, but for the scores and the embedding. The rows keep the order of `pieces`."""
    sizes = [len(piece.scores) for piece in pieces]
    parts = np.repeat([piece.part for piece in pieces], sizes)
    # A batch whose graphs have one node each does not show which of the two its rows are.
    about = "nodes" if any(piece.about == "nodes" for piece in pieces) else "graphs"
    fields: dict[str, Any] = {
        "about": about,
        "labels": joined_labels(pieces, notes),
        "split": Split(**{part: parts == part for part in ALL_PARTS}),
        "reading": {"order": f"the {about} of {', then '.join(dict.fromkeys(parts))}, each as in its data set"},
    }
    starts = np.cumsum([0, *sizes])
    edges = [piece.edges + int(start) for piece, start in zip(pieces, starts, strict=False) if piece.edges is not None]
    if edges:
        fields |= {"edge_index": torch.cat(edges, dim=1), "features": joined("x", [piece.features for piece in pieces])}
        fields["reading"]["edges"] = "those of all graphs, side by side"
    return fields
