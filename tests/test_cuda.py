"""CUDA against the CPU. Dropout is off, since the devices draw different random numbers."""

import pytest
import torch

import gnncal_utils as gu

pytestmark = pytest.mark.usefixtures("cuda")
DEVICES = ("cpu", "cuda")


@pytest.mark.parametrize("backbone", ["gcn", "gat"])
def test_training(graph, backbone):
    config = gu.TrainConfig(backbone, dropout=0, max_epochs=10)
    results = [gu.train(graph, gu.public_split(graph), config, device=device).logits for device in DEVICES]
    torch.testing.assert_close(*results, atol=2e-3, rtol=2e-3)


@pytest.mark.parametrize("name", ["vs", "dirichlet", "oi", "cagcn", "gats", "wats", "simi_mailbox"])
def test_calibrator_fits(pred, name):
    options = {"max_epochs": 10} | ({"dropout": 0} if name in ("cagcn", "wats") else {})
    results = [gu.make_calibrator(name, device=device, **options).fit(pred).transform(pred).probs for device in DEVICES]
    torch.testing.assert_close(*results, atol=2e-3, rtol=2e-3)


def test_a_fit_on_cuda_applies_on_the_cpu(pred, tmp_path):
    gets = gu.make_calibrator("gets", max_epochs=10, device="cuda").fit(pred)
    gets.save(tmp_path / "gets.npz")
    loaded = gu.load_calibrator(tmp_path / "gets.npz", device="cpu")
    torch.testing.assert_close(loaded.transform(pred).probs, gets.transform(pred).probs, atol=2e-3, rtol=2e-3)


@pytest.mark.parametrize("metric", [gu.lce, gu.local_bias])
def test_local_metrics(pred, metric):
    results = [metric(pred.probs, pred.labels, pred.embedding, ess=30, device=device).per_node for device in DEVICES]
    torch.testing.assert_close(*results, atol=1e-3, rtol=0)


def test_serving_head(pred):
    head = gu.serving_head(pred, error=0.2)
    inputs = (pred.logits, pred.embedding, pred.features)
    results = [head.to(device)(*(values.to(device) for values in inputs))[0].cpu() for device in DEVICES]
    torch.testing.assert_close(*results, atol=2e-3, rtol=0)
