"""Two calibrators that aim at local error, as rivals of ours. Both may change a prediction."""

import copy
from collections.abc import Iterator
from itertools import islice

import numpy as np
import torch
import torch.nn.functional as F
from scipy.special import log_softmax, softmax
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.model_selection import KFold
from torch import Tensor, nn

import gnncal_utils as gu

REGIONS = (4, 16, 64)  # the embedding is divided three times, into so many regions
LEVELS = (0.6, 0.9)  # they divide the confidences into three
MOST_ROUNDS = 40
RIDGE = 4  # of a round's step: as if it were known to be 0 ± 0.5

COMPONENTS = 50
WIDTH = 64
BATCH = 1024
EPOCHS = 100
PATIENCE = 10
THEIR_BANDWIDTH = 10
BANDWIDTH_SHARES = (0.05, 0.15)  # of the median distance between two nodes
CLIP = 1e-4


def _boosted(logits: np.ndarray, regions: np.ndarray, rows: np.ndarray, labels: np.ndarray) -> Iterator[np.ndarray]:
    """The logits after 0, 1, 2, ... rounds. A round corrects the cell whose labelled `rows` err most.

    A cell is a region, or the nodes of a region at one level of confidence.
    """
    while True:
        yield logits
        probs = softmax(logits, axis=1)
        level = np.digitize(probs.max(1), LEVELS)
        divisions = [*regions, *(regions * (len(LEVELS) + 1) + level)]
        residuals = np.eye(logits.shape[1])[labels] - probs[rows]
        variances = (probs * (1 - probs))[rows]
        corrections = []
        for cells in divisions:
            members = np.eye(cells.max() + 1)[cells[rows]].T
            steps = members @ residuals / (members @ variances + RIDGE)  # Newton's, for each cell and class
            gains = (steps * (members @ residuals)).sum(1)
            corrections.append((gains.max(), cells == gains.argmax(), steps[gains.argmax()]))
        _, inside, step = max(corrections, key=lambda correction: correction[0])
        logits = logits + np.outer(inside, step)


def multicalibrated(pred: gu.Predictions, seed: int) -> gu.Predictions:
    """Multicalibration (Hébert-Johnson et al. 2018), by boosting on k-means regions of the embedding.

    Cross-validation on the validation nodes chooses the number of rounds, which may be 0.
    """
    embedding = pred.embedding.numpy()
    regions = np.stack([KMeans(count, max_iter=20, random_state=seed).fit_predict(embedding) for count in REGIONS])
    logits = pred.logits.double().numpy()
    val = np.flatnonzero(pred.mask("val"))
    labels = pred.labels.numpy()[val]

    losses = np.zeros(MOST_ROUNDS + 1)
    for fitting, held in KFold(5, shuffle=True, random_state=seed).split(val):
        rounds = islice(_boosted(logits[val], regions[:, val], fitting, labels[fitting]), len(losses))
        losses -= [log_softmax(each, axis=1)[held, labels[held]].sum() for each in rounds]
    best = next(islice(_boosted(logits, regions, val, labels), losses.argmin(), None))
    return pred.replace(logits=best.astype(np.float32))


class LocalNet(nn.Module):
    """A LoCal Net (Barbera et al., arXiv 2510.26566). From the embedding, it corrects the logits and the place."""

    def __init__(self, columns: int, classes: int, components: int) -> None:
        super().__init__()
        self.sizes = [classes, components]
        self.hidden = nn.Linear(columns, WIDTH)
        self.output = nn.Linear(WIDTH, classes + components)
        for layer in (self.hidden, self.output):
            nn.init.normal_(layer.weight, std=0.01)
            nn.init.zeros_(layer.bias)
        self.scales = nn.Parameter(torch.ones(2))

    def forward(self, embedding: Tensor, logits: Tensor, places: Tensor) -> tuple[Tensor, Tensor]:
        hidden = F.dropout(self.hidden(embedding).relu(), 0.3, self.training)
        to_logits, to_places = self.output(hidden).split(self.sizes, dim=1)
        return to_logits + self.scales[0] * logits, to_places + self.scales[1] * places


def _local_losses(logits: Tensor, places: Tensor, labels: Tensor, bandwidth: float) -> tuple[Tensor, Tensor]:
    """The Jensen-Shannon distance of the probabilities from the labels' local frequencies, and the latter's NLL."""
    closeness = -torch.cdist(places, places).square() / (2 * bandwidth**2)
    weights = closeness.masked_fill(torch.eye(len(places), dtype=torch.bool), -torch.inf).softmax(1)
    frequencies = (weights @ F.one_hot(labels, logits.shape[1]).float()).clamp(CLIP, 1 - CLIP)
    probs = logits.softmax(1).clamp(CLIP, 1 - CLIP)

    def entropy(p: Tensor) -> Tensor:
        return -p * p.log() - (1 - p) * (1 - p).log()

    divergence = entropy((probs + frequencies) / 2) - (entropy(probs) + entropy(frequencies)) / 2
    return divergence.clamp(min=CLIP).sqrt().mean(), F.nll_loss(frequencies.log(), labels)


def _trained_net(inputs: list[Tensor], labels: Tensor, fitting: Tensor, held: Tensor, bandwidth: float) -> LocalNet:
    """The net at its least distance on the `held` nodes."""
    net = LocalNet(*(each.shape[1] for each in inputs))
    optimiser = torch.optim.Adam(net.parameters(), 1e-3)

    def losses(nodes: Tensor) -> tuple[Tensor, Tensor]:
        logits, places = net(*(each[nodes] for each in inputs))
        return _local_losses(logits, places, labels[nodes], bandwidth)

    distances = []
    for epoch in range(EPOCHS):
        net.train()
        for batch in fitting[torch.randperm(len(fitting))].tensor_split(1 + len(fitting) // BATCH):
            optimiser.zero_grad()
            distance, nll = losses(batch)
            (distance + nll).backward()
            optimiser.step()
        net.eval()
        distances.append(losses(held[:BATCH])[0].item())
        if np.argmin(distances) == epoch:
            best = copy.deepcopy(net)
        elif np.argmin(distances) <= epoch - PATIENCE:
            break
    return best


def local_net(pred: gu.Predictions, seed: int) -> gu.Predictions:
    """It trains on two thirds of the validation nodes. The others stop it, and choose the bandwidth by their NLL.

    The authors' bandwidth is for image networks, so two that follow this embedding's scale are tried beside it.
    """
    torch.manual_seed(seed)
    components = min(COMPONENTS, pred.embedding.shape[1])
    places = torch.from_numpy(PCA(components, random_state=seed).fit_transform(pred.embedding.numpy()))
    inputs = [pred.embedding, pred.logits.float(), places]
    val = pred.mask("val").nonzero()[:, 0]
    val = val[torch.randperm(len(val))]
    held, fitting = val.tensor_split([len(val) // 3])

    median = float(torch.pdist(places[val[:BATCH]]).median())
    candidates = []
    for bandwidth in (THEIR_BANDWIDTH, *(share * median for share in BANDWIDTH_SHARES)):
        logits, _ = _trained_net(inputs, pred.labels, fitting, held, bandwidth)(*inputs)
        candidates.append(logits.detach())
    return pred.replace(logits=min(candidates, key=lambda logits: F.cross_entropy(logits[held], pred.labels[held])))
