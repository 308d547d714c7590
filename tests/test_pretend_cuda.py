"""The pretend device refuses what CUDA refuses, and counts what is slow there. With a GPU, both get the same cases."""

import copy

import numpy as np
import pytest
import torch

from tests.pretend_cuda import PretendCuda


def there(*shape):
    return torch.ones(shape or (3,), device="cuda")


class ForgetsTheDevice(torch.autograd.Function):
    @staticmethod
    def forward(ctx, values):
        return values.clone()

    @staticmethod
    def backward(ctx, grad):
        return grad * torch.ones(3)


FAULTS = {
    "a sum": lambda: there() + torch.ones(3),
    "a view": lambda: there(2, 3)[0] + torch.ones(3),
    "a result": lambda: (there() * 2).softmax(0) @ torch.ones(3),
    "a stacked scalar": lambda: torch.stack([there().sum(), torch.tensor(1.0)]),
    "a scalar that is written": lambda: torch.tensor(1.0).add_(there().sum()),
    "an index on the device": lambda: torch.ones(3)[there().long()],
    "index_select": lambda: there().index_select(0, torch.tensor([0])),
    "assigned rows": lambda: there().__setitem__(torch.tensor([0, 1]), torch.zeros(2)),
    "a sparse matrix": lambda: torch.eye(3).to_sparse().cuda() @ torch.ones(3, 1),
    "a module": lambda: torch.nn.Linear(3, 1).to("cuda")(torch.ones(3)),
    "a gradient": lambda: ForgetsTheDevice.apply(there().requires_grad_()).sum().backward(),
    "numpy": lambda: there().numpy(),
    "asarray": lambda: np.asarray(there()),
    "the host's generator": lambda: there().uniform_(generator=torch.Generator()),
    "the device's generator": lambda: torch.rand(3, generator=torch.Generator("cuda")),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_refused(fault, cuda):
    with pytest.raises((RuntimeError, TypeError), match="device"):
        FAULTS[fault]()


def test_what_cuda_allows_is_allowed(cuda):
    on_device = [
        there() * torch.tensor(2.0),
        there()[np.array([0, 1])],
        there().copy_(torch.zeros(3)),
        there().new_zeros(2),
        there().new_tensor([1, 2]),
        there().double(),
        copy.deepcopy(there()),
        torch.ones(3).to(there()),
        torch.zeros_like(torch.ones(3), device="cuda"),
        torch.as_tensor(np.ones(3), device="cuda"),
        torch.rand(3, device="cuda", generator=torch.Generator("cuda")),
    ]
    assert [values.device.type for values in on_device] == ["cuda"] * len(on_device)
    on_host = [there().cpu(), there().to("cpu", torch.int8), torch.ones_like(there(), device="cpu")]
    assert [values.numpy().sum() for values in on_host] == [3, 3, 3]
    weight = torch.ones(3, requires_grad=True)
    (2 * weight[:2].cuda())[0].backward()
    assert weight.grad.numpy().tolist() == [2, 0, 0]


def test_the_device_has_random_numbers_of_its_own(cuda):
    torch.manual_seed(1)
    first, on_host = torch.rand(5, device="cuda").tolist(), torch.rand(5).tolist()
    torch.manual_seed(1)
    assert torch.rand(5).tolist() == on_host != first == torch.rand(5, device="cuda").tolist()


@pytest.mark.parametrize(
    ("step", "reads", "copies"),
    [
        (lambda values: (values * 2).sum(), 0, 0),
        (lambda values: values.to("cuda"), 0, 0),
        (lambda values: values.sum().item(), 1, 0),
        (lambda values: bool(values.sum() > 0), 1, 0),
        (lambda values: values.tolist(), 1, 0),
        (lambda values: values.cpu().numpy(), 1, 0),
        (lambda values: values[values > 0], 1, 0),
        (lambda values: torch.empty(3).copy_(values), 1, 0),
        (lambda values: values[np.array([0, 1])], 0, 1),
        (lambda values: values + torch.tensor([1, 2, 3], device="cuda"), 0, 1),
    ],
)
def test_reads_and_copies_are_counted(step, reads, copies):
    with PretendCuda() as gpu:
        step(there())
    assert (gpu.reads, gpu.copies) == (reads, copies)


def test_memory_is_taken_runs_out_and_is_given_back():
    with PretendCuda(memory=1000) as gpu:
        held = there(150)
        assert torch.cuda.mem_get_info() == (400, 1000)
        with pytest.raises(torch.OutOfMemoryError):
            held + 1
        del held
        there(100) + 1
    assert (gpu.used, gpu.peak) == (0, 800)
    with PretendCuda(memory=1000, claimed=5000):
        assert torch.cuda.mem_get_info() == (5000, 5000)
        with pytest.raises(torch.OutOfMemoryError):
            there(300)


def test_nothing_is_left_behind():
    before = torch.cuda.is_available, torch.Generator
    with pytest.raises(RuntimeError, match="no kernel image"), PretendCuda(drivable=False):
        there()
    assert (torch.cuda.is_available, torch.Generator) == before
