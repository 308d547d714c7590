"""A pretend CUDA device, for machines without one.

    with PretendCuda() as gpu:
        gu.train(graph, split, device="cuda")
    gpu.reads, gpu.copies, gpu.operators, gpu.peak

All arithmetic runs on the CPU. But a tensor's storage is marked with its place, and what CUDA refuses is refused: an
operator on tensors of both places, `.numpy()`, and a generator of the wrong place. The device draws other random
numbers than the CPU. It cannot show CUDA's speed or rounding, or a kernel that CUDA lacks, and other threads and
processes do not see it.
"""

import weakref
from contextlib import ExitStack, contextmanager, nullcontext
from unittest import mock

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from gnncal_utils.core.numerics import check_gpu, gpu_or_cpu

HOST, DEVICE = torch.device("cpu"), torch.device("cuda:0")
EITHER = "either"  # the place of what autograd makes from nothing, such as the zeros of a gradient

# Operators whose result, or its shape, the host must wait for.
WAITING = {"_local_scalar_dense", "equal", "allclose", "nonzero", "masked_select", "bincount", "_unique2", "unique_dim"}
INDEXING = {"index", "index_put", "_index_put_impl"}
TAKE_A_HOST_SCALAR = ("fill", "masked_fill", "index_fill", "_foreach", *INDEXING)  # as do all pointwise operators
FROM_DATA = (torch.tensor, torch.as_tensor, torch.asarray)


def _tensors(values):
    return [value for value in tree_leaves(values) if isinstance(value, Tensor)]


def _storages(tensor):
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        if torch.nn.parameter.is_lazy(tensor):
            tensor = tensor.data
        if tensor.layout == torch.strided:
            return [tensor.untyped_storage()]
        if tensor.layout == torch.sparse_coo:
            parts = tensor._values(), tensor._indices()
        elif tensor.layout == torch.sparse_csr:
            parts = tensor.values(), tensor.col_indices(), tensor.crow_indices()
        else:
            parts = tensor.values(), tensor.row_indices(), tensor.ccol_indices()
        return [part.untyped_storage() for part in parts]


def _place(tensor):
    return getattr(_storages(tensor)[0], "place", HOST)


def _named_place(device):
    device = torch.device("cuda", device) if isinstance(device, int) else torch.device(device)
    if device.type == "cuda" and device.index:
        raise RuntimeError("CUDA error: invalid device ordinal")
    return DEVICE if device.type == "cuda" else device


class _DeviceGenerator(torch.Generator):
    device = DEVICE

    def manual_seed(self, seed):
        return super().manual_seed(seed ^ 0x5EED)


class _AnyGenerator(type):
    def __call__(cls, device="cpu"):
        return _DeviceGenerator() if _named_place(device) == DEVICE else torch._C.Generator()

    def __instancecheck__(cls, value):
        return isinstance(value, torch._C.Generator)


class PretendCuda:
    """One GPU with `memory` bytes. Unless `drivable`, it is too old for this build of PyTorch, and runs no kernel.

    Attributes:
        reads: how often the host waited for a value of the device.
        copies: how many tensors went to the device.
        operators: how many operators ran there, not counting views.
        used, peak: the bytes held there now, and at most.
        memory: an allocation beyond it raises `torch.OutOfMemoryError`. It may be changed at any time.
        claimed: if set, the memory that `torch.cuda.mem_get_info` tells of, as if another program then took the rest.
    """

    def __init__(self, memory=16 * 2**30, *, claimed=None, drivable=True):
        self.memory, self.claimed, self.drivable = memory, claimed, drivable
        self.reads = self.copies = self.operators = self.used = self.peak = 0
        self.generator = _DeviceGenerator().manual_seed(0)
        self.working_at = HOST  # where an operator without inputs puts its result
        self.functions = _Functions(self)

    def __enter__(self):
        import torch._dynamo  # on loading it notes PyTorch's functions, and must see the real ones

        if isinstance(torch.Generator, _AnyGenerator):
            raise RuntimeError("a pretend device is in use already")
        with ExitStack() as stack:
            for remembered in (check_gpu, gpu_or_cpu):
                remembered.cache_clear()
                stack.callback(remembered.cache_clear)
            stack.enter_context(mock.patch.multiple(torch.cuda, **self._cuda_module()))
            stack.enter_context(mock.patch.object(torch, "Generator", _AnyGenerator("Generator", (), {})))
            backward = self._watched(torch.autograd._engine_run_backward)
            stack.enter_context(mock.patch.object(torch.autograd, "_engine_run_backward", backward))
            stack.enter_context(self.functions)
            stack.enter_context(_Operators(self))
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *error):
        self._stack.close()

    def _cuda_module(self):
        def memory_info(device=None):
            total = self.claimed or self.memory
            return max(0, total - self.used), total

        return {
            "is_available": lambda: True,
            "device_count": lambda: 1,
            "current_device": lambda: 0,
            "device": lambda device: nullcontext(),
            "get_device_name": lambda device=None: "Pretend GPU",
            "is_current_stream_capturing": lambda: False,
            "synchronize": lambda device=None: None,
            "empty_cache": lambda: None,
            "mem_get_info": memory_info,
            "memory_allocated": lambda device=None: self.used,
            "memory_reserved": lambda device=None: self.used,
            "max_memory_allocated": lambda device=None: self.peak,
            "reset_peak_memory_stats": lambda device=None: setattr(self, "peak", self.used),
            "manual_seed": self.generator.manual_seed,
            "manual_seed_all": self.generator.manual_seed,
            "get_rng_state": lambda device=None: self.generator.get_state(),
            "set_rng_state": lambda state, device=None: self.generator.set_state(state),
        }

    def _watched(self, run_backward):
        """PyTorch turns a function mode off inside `backward()`, but hand-written gradients need it too."""

        def watched(*args, **kwargs):
            with self.functions, self.at(EITHER):
                return run_backward(*args, **kwargs)

        return watched

    @contextmanager
    def at(self, place):
        before, self.working_at = self.working_at, place
        try:
            yield
        finally:
            self.working_at = before

    @contextmanager
    def drawing(self):
        """The device's default generator stands in for the CPU's."""
        state = torch.get_rng_state()
        torch.set_rng_state(self.generator.get_state())
        try:
            yield
        finally:
            self.generator.set_state(torch.get_rng_state())
            torch.set_rng_state(state)

    def put(self, tensor, place):
        """Mark a new tensor with its place."""
        for storage in _storages(tensor):
            if place == DEVICE and getattr(storage, "place", HOST) != DEVICE:
                size = storage.nbytes()
                if self.used + size > self.memory:
                    raise torch.OutOfMemoryError(f"CUDA out of memory. Tried to allocate {size} bytes.")
                self.used += size
                self.peak = max(self.peak, self.used)
                weakref.finalize(storage, self._free, size)
            storage.place = place
        return tensor

    def _free(self, size):
        self.used -= size

    def move(self, tensor, place):
        return tensor if _place(tensor) in (place, EITHER) else _Move.apply(tensor, self, place)

    def count_transfer(self, place):
        if place == DEVICE:
            self.copies += 1
        else:
            self.reads += 1


class _Move(torch.autograd.Function):
    @staticmethod
    def forward(ctx, tensor, gpu, place):
        ctx.gpu, ctx.origin = gpu, _place(tensor)
        gpu.count_transfer(place)
        with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
            return gpu.put(tensor.clone(), place)

    @staticmethod
    def backward(ctx, grad):
        return ctx.gpu.move(grad, ctx.origin), None, None


class _Functions(TorchFunctionMode):
    """Sees Python's calls: it answers where a tensor is, moves tensors, and turns `device="cuda"` into a mark."""

    def __init__(self, gpu):
        super().__init__()
        self.gpu = gpu

    def __torch_function__(self, func, types, args=(), kwargs=None):
        gpu, kwargs = self.gpu, dict(kwargs or {})
        name = getattr(func, "__name__", "")
        if name == "__get__":
            if func.__self__ in (Tensor.device, Tensor.is_cuda, Tensor.is_cpu) and _place(args[0]) == DEVICE:
                return {"device": DEVICE, "is_cuda": True, "is_cpu": False}[func.__self__.__name__]
            return func(*args)
        if func in (Tensor.to, Tensor.cuda, Tensor.cpu, Tensor.type_as):
            return self._to(name, args[0], args[1:], kwargs)
        if func is torch._C._nn._parse_to:
            return func(*args, **kwargs)

        place = DEVICE if DEVICE in map(_place, _tensors((args, kwargs))) else HOST
        if place == DEVICE and name in ("numpy", "__array__") and not kwargs.get("force"):
            raise TypeError("can't convert cuda:0 device type tensor to numpy. Use Tensor.cpu() first.")
        if place == DEVICE and name in ("numpy", "tolist"):
            return func(gpu.move(args[0].detach(), HOST))
        named = kwargs.get("device") is not None
        if named:
            place = _named_place(kwargs["device"])
            kwargs["device"] = HOST if place == DEVICE else place
        generator = kwargs.get("generator")
        if generator is not None and generator.device != place:
            raise RuntimeError(f"Expected a '{place.type}' device type for generator but found '{generator.device}'")

        with gpu.at(place):
            result = func(*args, **kwargs)
        if isinstance(result, Tensor) and (named or func in FROM_DATA or name == "new_tensor"):
            return gpu.move(result, place) if place in (HOST, DEVICE) else result
        return result

    def _to(self, name, tensor, args, kwargs):
        if name in ("cuda", "cpu"):
            return self.gpu.move(tensor, _named_place(name))
        copy = kwargs.pop("copy", False)
        device, dtype, *_ = torch._C._nn._parse_to(*args, **kwargs)
        if args and isinstance(args[0], Tensor):
            device = DEVICE if _place(args[0]) == DEVICE else HOST
        if device is not None:
            tensor = self.gpu.move(tensor, _named_place(device))
        return tensor.to(dtype or tensor.dtype, copy=copy)


class _Operators(TorchDispatchMode):
    """Sees each operator, those of gradients too: it checks the inputs' places, and marks the results."""

    def __init__(self, gpu):
        super().__init__()
        self.gpu = gpu

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        with torch._C.DisableTorchFunction():
            return self._run(func, args, kwargs or {})

    def _run(self, func, args, kwargs):
        gpu, name = self.gpu, func.overloadpacket.__name__.removesuffix("_")
        places = {_place(tensor) for tensor in _tensors((args, kwargs))} or {gpu.working_at}
        if func.is_view or name == "lift_fresh" or places == {HOST}:
            return func(*args, **kwargs)
        if name == "copy" and places == {HOST, DEVICE}:
            gpu.count_transfer(_place(args[0]))
            return func(*args, **kwargs)

        place = DEVICE if DEVICE in places else EITHER if places == {EITHER} else HOST
        if place == DEVICE:
            self._check(func, name, args, kwargs)
            self._count(func, name, args, kwargs)
        draws = place == DEVICE and torch.Tag.nondeterministic_seeded in func.tags and not kwargs.get("generator")
        with gpu.drawing() if draws else nullcontext():
            result = func(*args, **kwargs)
        for tensor in _tensors(result):
            gpu.put(tensor, place)
        return result

    def _check(self, func, name, args, kwargs):
        if not self.gpu.drivable and not name.startswith("empty"):
            raise RuntimeError("CUDA error: no kernel image is available for execution on the device\nAnd more lines.")
        checked = (args[0], args[2:]) if name in INDEXING and _place(args[0]) != HOST else (args, kwargs)
        takes_scalars = torch.Tag.pointwise in func.tags or name.startswith(TAKE_A_HOST_SCALAR)
        for tensor in _tensors(checked):
            written = func._schema.is_mutable and (tensor is args[0] or tensor is kwargs.get("out"))
            if _place(tensor) == HOST and (tensor.dim() or written or not takes_scalars):
                raise RuntimeError(f"Expected all tensors to be on the same device, but {func} found cuda:0 and cpu")

    def _count(self, func, name, args, kwargs):
        gpu = self.gpu
        gpu.operators += 1
        gpu.reads += name in WAITING or (name == "repeat_interleave" and kwargs.get("output_size") is None)
        if name in INDEXING:
            indices = _tensors(args[1])
            gpu.copies += sum(_place(index) == HOST for index in indices)
            gpu.reads += sum(_place(index) == DEVICE and index.dtype == torch.bool for index in indices)
