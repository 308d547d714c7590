"""GETS, WATS, Simi-Mailbox and RBS against plain computations from their papers' formulas, on dense matrices."""

import numpy as np
import pytest
import scipy.linalg
import torch
import torch.nn.functional as F
from scipy.optimize import minimize_scalar
from torch_geometric.nn import GCNConv

import gnncal_utils as gu
from gnncal_utils.calibrators.published.nodewise import heat_wavelets


@pytest.fixture(scope="module")
def dense(pred):
    matrix = np.zeros((len(pred.labels),) * 2)
    matrix[tuple(pred.edge_index)] = 1
    matrix = np.maximum(matrix, matrix.T)
    np.fill_diagonal(matrix, 0)
    assert (matrix.sum(1) == 0).any(), "isolated nodes have rules of their own"
    return matrix


def test_rbs(pred, dense):
    probs, predicted = pred.probs.numpy(), pred.probs.argmax(1).numpy()
    ratio = np.array([probs[row > 0, k].mean() if row.any() else 1 for row, k in zip(dense, predicted, strict=True)])
    expected = torch.empty_like(pred.logits)
    for members in (torch.from_numpy(ratio <= 0.5), torch.from_numpy(ratio > 0.5)):
        val = members & pred.split.val
        if (predicted == pred.labels.numpy())[val].all():
            val = pred.split.val
        nll = lambda t, val=val: float(F.cross_entropy(pred.logits[val].double() / t, pred.labels[val]))  # noqa: E731
        expected[members] = pred.logits[members] / minimize_scalar(nll, bounds=(0.01, 10), options={"xatol": 1e-8}).x
    rbs = gu.make_calibrator("rbs").fit(pred)
    assert len(rbs.state["temperatures"].unique()) == 2
    torch.testing.assert_close(rbs.transform(pred).logits, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.filterwarnings("ignore::gnncal_utils.CalibrationWarning")
def test_simi_mailbox(pred, dense):
    fitted = gu.make_calibrator("simi_mailbox", clusters=4, penalty=5.0, lr=0.1, max_epochs=3, stop="val").fit(pred)
    z = pred.logits.double()
    similarity = ((z @ z.T).sigmoid().numpy() * dense).sum(1) / np.maximum(dense.sum(1), 1)
    points = np.stack([pred.probs.amax(1).numpy(), similarity], axis=1)
    points = (points - points.min(0)) / np.ptp(points, axis=0)
    centres = fitted.state["centres"].numpy()
    groups = torch.from_numpy(((points[:, None] - centres) ** 2).sum(2).argmin(1))
    np.testing.assert_allclose([points[groups == g].mean(0) for g in range(4)], centres, atol=0.01)

    temperatures, val = torch.ones(4, dtype=torch.float64, requires_grad=True), pred.split.val
    adam, right = torch.optim.Adam([temperatures], lr=0.1), (z.argmax(1) == pred.labels).double()
    for _ in range(3):
        scaled = z / temperatures[groups, None]
        loss = F.cross_entropy(scaled[val], pred.labels[val])
        for members in (groups == g for g in groups[val].unique()):
            loss = loss + 5 * (scaled[members].softmax(1).amax(1).mean() - right[members & val].mean()) ** 2
        adam.zero_grad()
        loss.backward()
        adam.step()
    expected = (z / temperatures.detach()[groups, None]).float()
    torch.testing.assert_close(fitted.transform(pred).logits, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.filterwarnings("ignore::gnncal_utils.CalibrationWarning")
def test_wats(pred, dense):
    degree = dense.sum(1)
    root = np.maximum(degree, 1) ** -0.5
    laplacian = np.diag(degree > 0) - root[:, None] * dense * root
    signal = np.log(2 * degree + 3)
    # With enough terms, the wavelets add up to the heat kernel, apart from each row's scale.
    many = heat_wavelets(pred.adjacency, 20, 2.0).double().numpy()
    rescaled = many.sum(1) * (signal * np.exp(-2) * np.i0(2)) / many[:, 0]
    np.testing.assert_allclose(rescaled, scipy.linalg.expm(-2 * laplacian) @ signal, rtol=1e-4)

    # Term r is the Chebyshev polynomial r of L - I, with the coefficient that best fits exp(-2 L).
    values, vectors = np.linalg.eigh(laplacian - np.eye(len(dense)))
    series = np.polynomial.Chebyshev.interpolate(lambda x: np.exp(-2 * (x + 1)), 30).coef
    terms = [series[r] * vectors @ (np.polynomial.Chebyshev.basis(r)(values) * (signal @ vectors)) for r in range(4)]
    wavelets = torch.from_numpy(np.stack(terms, axis=1) / np.abs(terms).sum(0)[:, None]).float()
    fitted = gu.make_calibrator("wats", max_epochs=10).fit(pred)
    w = fitted.state
    hidden = (wavelets @ w["hidden_weight"] + w["hidden_bias"]).relu()
    expected = pred.logits / (F.softplus(hidden @ w["output_weight"] + w["output_bias"]) + 1e-6)
    torch.testing.assert_close(fitted.transform(pred).logits, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.filterwarnings("ignore::gnncal_utils.CalibrationWarning")
def test_gets_equals_seven_separate_gcns_of_pyg(pred, dense):
    fitted = gu.make_calibrator("gets", max_epochs=10, lr=0.02, stop="val").fit(pred)
    w, z = fitted.state, pred.logits
    x = pred.features / pred.features.abs().sum(1, keepdim=True).clamp(min=1)
    degree = torch.from_numpy(dense.sum(1)).long()
    edges = torch.from_numpy(dense).nonzero().T
    given = {
        "z": iter([z] * 4),
        "x": iter(x @ w["project"][:4] + w["project_bias"][:4]),
        "d": iter(w["degree"][:, degree]),
    }
    first_layers = {name: iter(w[name]) for name in given}

    def convolved(values, weight, bias):
        layer = GCNConv(*weight.shape)
        layer.load_state_dict({"lin.weight": weight.T, "bias": bias})
        return layer(values, edges).detach()

    outputs = []
    for expert, names in enumerate(["z", "x", "zx", "d", "zd", "xd", "zxd"]):
        values = torch.cat([next(given[name]) for name in names], dim=1)
        weight = torch.cat([next(first_layers[name]) for name in names])
        hidden = convolved(values, weight, w["hidden_bias"].view(7, -1)[expert]).relu()
        outputs.append(convolved(hidden, w["output"][expert], w["output_bias"][expert]))
    gate_input = torch.cat([x @ w["project"][4] + w["project_bias"][4], z], dim=1)
    scores = gate_input @ torch.cat([w["gate_x"], w["gate_z"]])[:, :7]
    shares = scores.masked_fill(scores < scores.topk(2).values[:, 1:], -torch.inf).softmax(1)
    expected = z * F.softplus((shares.T[:, :, None] * torch.stack(outputs)).sum(0))
    torch.testing.assert_close(fitted.transform(pred).logits, expected, atol=1e-4, rtol=1e-3)
