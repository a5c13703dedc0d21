"""What strategies and code generation may know of a processor."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Rates:
    """The cycles that each kind of `Work` takes one core of a CPU, or one work-item of a GPU.

    A GPU's vector is a warp, so its `vector_load` is a coalesced load from global memory, and its
    plain `load` is one from local memory.
    """

    operation: float
    latency: float
    """Of an addition of floats, when the next one waits for it."""
    window: float
    """Not in cycles: the instructions that a core looks through for some that needn't wait."""
    load: float
    vector_load: float
    gather: float
    store: float
    scatter: float
    indexing: float
    launch: float
    l2_bandwidth: float
    l3_bandwidth: float
    memory_bandwidth: float
    """The bandwidths are in bytes a cycle, while all the cores are busy."""


_CPU_RATES = Rates(
    operation=0.5,
    latency=4,
    window=80,
    load=0.5,
    vector_load=1.5,
    gather=1,
    store=1,
    scatter=2,
    indexing=0.5,
    launch=15_000,
    l2_bandwidth=32,
    l3_bandwidth=12,
    memory_bandwidth=3,
)
_GPU_RATES = Rates(
    operation=0.5,
    latency=4,
    window=1,
    load=1,
    vector_load=2,
    gather=2,
    store=2,
    scatter=2,
    indexing=0.5,
    launch=5_000,
    l2_bandwidth=1 / 2,
    l3_bandwidth=1 / 16,
    memory_bandwidth=1 / 16,
)


@dataclass(frozen=True)
class Gpu:
    """The limits of a work-group, and how its work-items best use memory."""

    group_size: int
    """The most work-items in a group."""
    local_bytes: int
    has_fast_local: bool
    """Whether local memory is a memory of its own, and so quicker than cached global memory."""
    warp: int
    """The work-items that run in step, and whose neighbouring accesses are served as one."""
    banks: int
    """Of local memory, each four bytes wide."""
    registers: int
    """The 32-bit registers that a work-item may use without spilling."""
    group_shape: tuple[int, int, int] = (1024, 1024, 64)
    grid_shape: tuple[int, int, int] = (2**31 - 1, 65535, 65535)
    """The most work-items of a group, and the most groups, along each dimension."""
    spare_bytes: int = field(default=0, repr=False)
    """Local memory that a driver may keep. The repr, which names tuned plans, leaves it out."""

    @property
    def safe_bytes(self) -> int:
        """The local memory that Lift's own choices may fill. A user or a plan may ask for all."""
        return self.local_bytes - self.spare_bytes


@dataclass(frozen=True)
class Machine:
    """A processor's cores, vector unit, caches (of one core) and memory limits."""

    cores: int
    vector_bytes: int
    registers: int
    l1_bytes: int
    l2_bytes: int
    memory_bytes: int = 2**40
    buffer_bytes: int = 2**40
    """The largest single allocation."""
    arguments: int = 127
    """The most pointers that a kernel may take."""
    grain: int = 40_000
    """The fewest cycles of work that are worth waking other cores for."""
    gpu: Gpu | None = None
    """With this, programs take the GPU mapping, and `cores` counts compute units."""
    l3_bytes: int = field(default=12 << 20, repr=False)
    """What a program can count on of the cache that the cores share."""
    has_team: bool = field(default=True, repr=False)
    """Whether a CPU's threads can stay together for a whole call, and so need no launches."""

    @property
    def lanes(self) -> int:
        """Of a vector of 32-bit numbers."""
        return self.vector_bytes // 4

    @property
    def rates(self) -> Rates:
        return _GPU_RATES if self.gpu else _CPU_RATES
