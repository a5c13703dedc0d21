import pytest

from lift.runtime.host import host_machine, processor_identity

CACHES = "sys/devices/system/cpu/cpu0/cache"


def system(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")
    return root


@pytest.mark.parametrize(
    ("architecture", "flags", "unit"),
    [
        ("x86_64", "sse2 avx2 avx512f", (64, 32)),
        ("x86_64", "sse2 avx2", (32, 16)),
        ("x86_64", "sse2", (16, 16)),
        ("aarch64", "", (16, 32)),
    ],
)
def test_the_widest_vector_unit_is_found(tmp_path, monkeypatch, architecture, flags, unit):
    monkeypatch.setattr("platform.machine", lambda: architecture)
    machine = host_machine(system(tmp_path, {"proc/cpuinfo": f"flags\t: {flags}"}))
    assert (machine.vector_bytes, machine.registers) == unit


def test_only_data_caches_count(tmp_path):
    caches = [(1, "Data", "48K"), (1, "Instruction", "64K"), (2, "Unified", "2048K")]
    files = {
        f"{CACHES}/index{index}/{name}": value
        for index, cache in enumerate(caches)
        for name, value in zip(("level", "type", "size"), cache, strict=True)
    }
    machine = host_machine(system(tmp_path, files))
    assert (machine.l1_bytes, machine.l2_bytes) == (48 * 2**10, 2 * 2**20)


@pytest.mark.parametrize(
    "limits",
    [
        {"cpu.max": "50000 100000", "memory.max": 2**20},
        {
            "cpu/cpu.cfs_quota_us": 50000,
            "cpu/cpu.cfs_period_us": 100000,
            "memory/memory.limit_in_bytes": 2**20,
        },
    ],
    ids=["cgroup2", "cgroup1"],
)
def test_a_container_gets_only_its_share(tmp_path, limits):
    system(tmp_path / "sys/fs/cgroup", limits)
    machine = host_machine(tmp_path)
    assert (machine.cores, machine.memory_bytes) == (1, 2**20)


def test_no_limit_is_the_same_as_no_container(tmp_path):
    system(tmp_path / "unlimited/sys/fs/cgroup", {"cpu.max": "max 100000", "memory.max": "max"})
    machine = host_machine(tmp_path / "unlimited")
    assert machine == host_machine(tmp_path / "silent")
    assert machine.cores >= 1
    assert 0 < machine.l1_bytes < machine.l2_bytes < machine.memory_bytes


def test_a_processor_is_known_by_its_features_and_not_its_clock(tmp_path):
    def identity(flags, clock):
        files = {"proc/cpuinfo": f"cpu MHz : {clock}\nflags : {flags}"}
        return processor_identity(system(tmp_path / f"{flags}-{clock}", files))

    assert identity("avx2", 2000) == identity("avx2", 3000) != identity("sse2", 2000)
