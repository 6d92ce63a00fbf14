"""A stand-in for a GPU, which finds tensors that are on the wrong device. It says nothing of CUDA's own kernels.

All tensors stay on the CPU. Those that would be on the GPU are marked, and refuse what a CUDA tensor refuses: meeting
a CPU tensor that is not a scalar or an index, and conversion to NumPy.
"""

import contextlib
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode
from torch.utils import _device
from torch.utils.weak import WeakIdKeyDictionary

GPU = torch.device("cuda", 0)
_CROSSING = {"copy_", "__set__", "backward", "expand_as", "_has_compatible_shallow_copy_type"}


def _tensors(value):
    if isinstance(value, tuple | list):
        return [each for part in value for each in _tensors(part)]
    return [value] if isinstance(value, torch.Tensor) else []


class _Marks(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self._marked, self.count = WeakIdKeyDictionary(), 0

    @staticmethod
    def _holder(tensor):
        return tensor.untyped_storage() if tensor.layout == torch.strided else tensor

    def on_gpu(self, tensor):
        return isinstance(tensor, torch.Tensor) and self._holder(tensor) in self._marked

    def _mark(self, result):
        for each in _tensors(result):
            self._marked[self._holder(each)] = True
            self.count += 1
        return result

    def _moved(self, result, target):
        if target.type == "cuda":
            return result if self.on_gpu(result) else self._mark(result.clone())
        return result.clone() if self.on_gpu(result) else result

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), getattr(func, "__name__", "")
        tensors = _tensors([*args, *kwargs.values()])
        marked = [each for each in tensors if self.on_gpu(each)]
        if func == torch.Tensor.device.__get__:
            return GPU if marked else func(*args)
        if marked and name in ("numpy", "__array__"):
            raise TypeError("can't convert a GPU tensor to numpy")
        if name in ("to", "cpu"):
            other = args[1] if len(args) > 1 else kwargs.get("device")
            place = "cpu" if name == "cpu" else other if isinstance(other, str | torch.device) else None
            if isinstance(other, torch.Tensor):
                place = GPU if self.on_gpu(other) else "cpu"
            if place is not None:
                rest = ["cpu" if each is place else each for each in args[1:]]
                result = func(args[0], *rest, **{key: "cpu" if key == "device" else v for key, v in kwargs.items()})
                return self._moved(result, torch.device(place))
        if name != "_parse_to" and (kwargs.get("device") is not None or func in _device._device_constructors()):
            target = torch.device(kwargs.get("device") or _device.CURRENT_DEVICE or "cpu")
            result = func(*args, **kwargs | {"device": "cpu"})
            if result.requires_grad and result.is_leaf and target.type == "cuda":
                return self._mark(result)
            return self._moved(result, target)
        if name in ("__getitem__", "__setitem__") and self.on_gpu(args[0]):
            tensors = [
                each for each in args[2:] if isinstance(each, torch.Tensor) and isinstance(args[1], torch.Tensor)
            ]
        if marked and name not in _CROSSING and any(each.dim() and not self.on_gpu(each) for each in tensors):
            raise RuntimeError(f"{name} got tensors on two devices")
        result = func(*args, **kwargs)
        return self._mark(result) if marked and name != "copy_" else result


@contextlib.contextmanager
def pretend_gpu():
    """Inside it, ``device="cuda"`` works. Yields the marks, whose ``count`` is of the tensors that were on the GPU."""
    names = "manual_seed", "get_rng_state", "set_rng_state", "is_current_stream_capturing"
    nothing = {name: lambda *_, **__: None for name in names}
    patches = {"is_available": lambda: True, "device": lambda _: contextlib.nullcontext(), **nothing}
    # In a build with CUDA, every optimiser asks the driver whether a graph is being captured.
    no_driver = mock.patch.object(
        torch.optim.Optimizer, "_accelerator_graph_capture_health_check", lambda _: None, create=True
    )
    with mock.patch.multiple(torch.cuda, **patches), no_driver, _Marks() as marks:
        yield marks
