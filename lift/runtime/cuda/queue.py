"""Copies to, from and within a CUDA device."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from lift.codegen.module import ALIGNMENT
from lift.ir.types import Leaf
from lift.runtime.arrays import DeviceArray, out_of_reach
from lift.runtime.cuda.arrays import CudaArray, CudaView
from lift.runtime.cuda.bindings import checked, driver
from lift.runtime.cuda.devices import CudaDevice
from lift.runtime.cuda.memory import LEGACY_STREAM, Block, allocate, download, release_with
from lift.runtime.executable import Values


class CudaQueue:
    """A `Queue` on the legacy default stream."""

    def __init__(self, device: CudaDevice) -> None:
        self._device, self._cuda = device, driver()
        self._stream = self._cuda.CUstream(LEGACY_STREAM)
        self._failure = f"{device.name} can't run the program"

    @contextmanager
    def session(self) -> Iterator[None]:
        with self._device.current():
            try:
                yield
            finally:
                # Even after an interrupt, no kernel may outlive the arrays that it uses.
                self.finish()

    def allocate(self, count: int) -> Block:
        return allocate(self._device, count)

    def write(self, place: tuple[Block, int], array: Values) -> None:
        reply = self._cuda.cuMemcpyHtoD(_address(place), array.ctypes.data, array.nbytes)
        checked(reply, self._failure)

    def read(self, array: Values, place: tuple[Block, int]) -> None:
        download(self._device, array, _address(place))

    def copy(self, target: tuple[Block, int], source: tuple[Block, int], count: int) -> None:
        reply = self._cuda.cuMemcpyDtoDAsync(
            _address(target), _address(source), count, self._stream
        )
        checked(reply, self._failure)

    def finish(self) -> None:
        checked(self._cuda.cuStreamSynchronize(self._stream), self._failure)

    def locate(self, array: DeviceArray) -> tuple[Block, int]:
        if not isinstance(array, CudaView) or array.ordinal != self._device.ordinal:
            raise out_of_reach([array])
        # Kernels may load whole vectors, so a slice that starts anywhere else is copied.
        offset = array.start % ALIGNMENT
        return Block(array.start - offset), offset

    def as_array(self, memory: Block, leaf: Leaf) -> CudaArray:
        return CudaArray(leaf[0], leaf[1].dtype, self._device, memory)


class CudaSideQueue(CudaQueue):
    """On a stream that isn't ordered with the kernels, so that its copies can overlap them."""

    def __init__(self, device: CudaDevice) -> None:
        super().__init__(device)
        with device.current() as cuda:
            reply = cuda.cuStreamCreate(cuda.CUstream_flags.CU_STREAM_NON_BLOCKING.value)
        self._stream = stream = checked(reply, self._failure)
        release_with(self, device, lambda cuda: cuda.cuStreamDestroy(stream))

    def write(self, place: tuple[Block, int], array: Values) -> None:
        data, count = array.ctypes.data, array.nbytes
        reply = self._cuda.cuMemcpyHtoDAsync(_address(place), data, count, self._stream)
        checked(reply, self._failure)
        self.finish()

    def read(self, array: Values, place: tuple[Block, int]) -> None:
        data, count = array.ctypes.data, array.nbytes
        reply = self._cuda.cuMemcpyDtoHAsync(data, _address(place), count, self._stream)
        checked(reply, self._failure)
        self.finish()


def _address(place: tuple[Block, int]) -> int:
    return place[0].address + place[1]
