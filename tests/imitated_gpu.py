"""A second device for machines without one. Its tensors lie in ordinary memory, and answer as CUDA's do.

It raises where CUDA would, and notes each place at which the host would wait. A graph repeats the operations of its
capture on the same tensors. It knows nothing of bf16, compilation or kernels.
"""

import traceback
from contextlib import contextmanager, nullcontext

import pytest
import torch
from lightning.pytorch.accelerators import CUDAAccelerator
from torch import Tensor
from torch.autograd.function import BackwardCFunction
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

CPU, GPU = torch.device("cpu"), torch.device("cuda", 0)
#: These read values on the host, or have a result whose shape depends on values.
WAITING = {
    *("item", "tolist", "__bool__", "__int__", "__float__", "__index__", "__format__", "__contains__", "equal"),
    *("allclose", "nonzero", "argwhere", "masked_select", "unique", "unique_consecutive", "bincount", "isin"),
}
#: These take tensors of both devices, and read no values from the second.
INDIFFERENT = {"__set__", "_has_compatible_shallow_copy_type", "expand_as", "view_as", "reshape_as", "backward"}
#: Elsewhere, a tensor of the host without dimensions serves as a number.
WITHOUT_SCALARS = {"cat", "stack", "searchsorted", "index_select", "gather", "embedding"}


def on_gpu(tensor):
    return getattr(tensor.untyped_storage(), "on_gpu", False)


def tensors_in(values):
    if isinstance(values, list | tuple):
        return [tensor for value in values for tensor in tensors_in(value)]
    return [values] if isinstance(values, Tensor) else []


def placed(result):
    for tensor in tensors_in(result):
        tensor.untyped_storage().on_gpu = True
    return result


class ImitatedGpu(TorchFunctionMode):
    """`waits` has an entry for each time that the host waited, with the operation and the line that called it."""

    def __init__(self):
        super().__init__()
        self.waits = []

    def __torch_function__(self, function, types, arguments=(), options=None):
        options, name = dict(options or {}), getattr(function, "__name__", "")
        if name == "__get__":
            return self._attribute(function, arguments[0])
        if name in ("to", "cpu", "cuda", "type_as"):
            return self._move(name, arguments, options)
        if name == "pin_memory":  # it keeps the strides, so the copy refuses an expanded tensor
            assert not on_gpu(arguments[0]), "Only a tensor of the host can be pinned."
            (tensor,) = arguments
            pinned = torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype).copy_(tensor)
            pinned.untyped_storage().is_imitated_pinned = True
            return pinned
        tensors = tensors_in((*arguments, *options.values()))
        result_on_gpu = any(map(on_gpu, tensors))
        if name in ("__getitem__", "__setitem__"):
            self._check_index(*arguments)
            result_on_gpu = on_gpu(arguments[0])
        elif name == "copy_":
            self._copy(arguments[1], on_gpu(arguments[0]), options.get("non_blocking"))
            return function(*arguments, **options)
        elif name in INDIFFERENT:
            return function(*arguments, **options)
        elif options.get("device") is not None:
            result_on_gpu = torch.device(options["device"]).type == "cuda"
            options["device"] = CPU if result_on_gpu else options["device"]
            if result_on_gpu and name in ("tensor", "as_tensor") and not any(map(on_gpu, tensors)):
                self._wait(name)
                return placed(function(*arguments, **options).clone())
        elif result_on_gpu:
            self._check_operation(name, tensors, arguments)
        if (generator := options.get("generator")) and getattr(generator, "on_gpu", False) != result_on_gpu:
            raise RuntimeError(f"{name}: the generator belongs to another device.")
        result = function(*arguments, **options)
        return placed(result) if result_on_gpu else result

    def _attribute(self, getter, tensor):
        name, value = getattr(getter.__self__, "__name__", ""), getter(tensor)
        if name in ("device", "is_cpu", "is_cuda", "grad") and on_gpu(tensor):
            return placed(value) if name == "grad" else {"device": GPU, "is_cpu": False, "is_cuda": True}[name]
        return value

    def _move(self, name, arguments, options):
        tensor, *targets = arguments
        copy = options.pop("copy", False)
        device, dtype, non_blocking, _ = torch._C._nn._parse_to(*targets or [None] * (not options), **options)
        if targets and isinstance(targets[0], Tensor) and on_gpu(targets[0]):
            device = GPU
        device = {"cpu": CPU, "cuda": GPU}.get(name, device) or (GPU if on_gpu(tensor) else tensor.device)
        to_gpu = device.type == "cuda"
        if device.type != "meta":
            self._copy(tensor, to_gpu, non_blocking)
        result = tensor.to(CPU if to_gpu else device, dtype, copy=copy or to_gpu != on_gpu(tensor))
        return placed(result) if to_gpu else result

    def _copy(self, source, to_gpu, non_blocking):
        if not isinstance(source, Tensor) or on_gpu(source) == to_gpu:
            return
        if not (non_blocking and getattr(source.untyped_storage(), "is_imitated_pinned", False)):
            self._wait("copy")

    def _check_index(self, tensor, index, value=None):
        parts = index if isinstance(index, tuple) else (index,)
        indices = [part for part in parts if isinstance(part, Tensor | list)]
        if not on_gpu(tensor):
            if any(on_gpu(part) and part.dim() for part in tensors_in(indices)):
                raise RuntimeError("A tensor of the host was indexed by one of the device.")
        elif any(isinstance(y, list) or on_gpu(y) == (y.dtype == torch.bool or not y.dim()) for y in indices):
            self._wait("index")  # the index is copied to the device, or a mask or a number is read from it
        if isinstance(value, Tensor) and on_gpu(value) != on_gpu(tensor):
            if any(isinstance(part, list) or part.dim() for part in indices) and (value.dim() or on_gpu(value)):
                raise RuntimeError("An indexed assignment got values of another device.")
            self._wait("copy")

    def _check_operation(self, name, tensors, arguments):
        if name in ("numpy", "__array__"):
            raise TypeError("A tensor of the device cannot become a numpy array.")
        changes_host = name.endswith("_") and not name.endswith("__") and not on_gpu(tensors[0])
        if changes_host or any(not on_gpu(y) and (y.dim() or name in WITHOUT_SCALARS) for y in tensors):
            raise RuntimeError(f"{name} got tensors of two devices.")
        if name in WAITING or name == "new_tensor" or (name == "where" and len(arguments) == 1):
            self._wait(name)

    def _wait(self, operation):
        frames = (frame for frame, _ in traceback.walk_stack(None))
        caller = next(f for f in frames if f.f_code.co_filename != __file__ and "/torch/" not in f.f_code.co_filename)
        self.waits.append(f"{operation} at {caller.f_code.co_filename}:{caller.f_lineno}")


class ImitatedGraph(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.operations = []

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        result = operation(*arguments, **options or {})
        self.operations.append((operation, arguments, options or {}, result))
        return result

    def replay(self):
        with torch._C.DisableTorchFunction():
            for operation, arguments, options, result in self.operations:
                for old, new in zip(tensors_in(result), tensors_in(operation(*arguments, **options)), strict=True):
                    if old.data_ptr() != new.data_ptr():
                        old.copy_(new)


@contextmanager
def imitated_gpu():
    """Within this, the device "cuda" and Lightning's accelerator of that name work."""
    gpu, backward = ImitatedGpu(), BackwardCFunction.apply

    class Generator(torch.Generator):
        def __new__(cls, device=CPU):
            self = super().__new__(cls)
            self.on_gpu = torch.device(device).type == "cuda"
            return self

        def __init__(self, device=CPU):
            pass

    def own_backward(context, *gradients):
        """Autograd leaves the mode, and our own backward functions have to be in it."""
        with torch._C.DisableTorchFunction():
            placed(gradients)
        with gpu:
            return backward(context, *gradients)

    @contextmanager
    def capture(graph, **_):
        gpu.waits.append("capture")
        waits = len(gpu.waits)
        with graph:
            yield
        assert len(gpu.waits) == waits, f"A capture cannot wait: {gpu.waits[waits:]}"

    with pytest.MonkeyPatch.context() as patch, gpu:
        patch.setattr(torch.cuda, "CUDAGraph", ImitatedGraph)
        patch.setattr(torch.cuda, "graph", capture)
        patch.setattr("elf_lightning.layers.replay._capture_stream", nullcontext)
        patch.setattr(torch.cuda, "device", nullcontext)
        patch.setattr(torch, "Generator", Generator)
        patch.setattr(BackwardCFunction, "apply", own_backward)
        answers = {"is_bf16_supported": False, "max_memory_allocated": 0, "get_rng_state": None}
        for name, answer in (answers | dict.fromkeys(["synchronize", "set_rng_state"])).items():
            patch.setattr(torch.cuda, name, lambda *_, answer=answer, **__: answer)
        for name, answer in {"is_available": True, "parse_devices": [0], "auto_device_count": 1}.items():
            patch.setattr(CUDAAccelerator, name, staticmethod(lambda *_, answer=answer: answer))
        for name in "setup_device", "setup":
            patch.setattr(CUDAAccelerator, name, lambda *_: None)
        patch.setattr(
            "elf_lightning.callbacks.throughput.peak_flops", lambda *_: 1e12
        )  # it would be measured at length
        yield gpu
