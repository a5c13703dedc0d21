"""Streams against loops in NumPy, in the host's memory and in a device's own."""

import gc
import itertools
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
from backends import EXAMPLES, whole_numbers
from gpu.test_device_arrays import discrete, to_opencl
from numpy.testing import assert_allclose, assert_array_equal

import lift
from examples.reference import background
from lift.api.streaming.memory import DeviceMemory
from lift.api.streaming.stream import transition_for
from lift.api.streaming.transition import Transition

SUBTRACT = lift.load(EXAMPLES / "background.lift")
TOTAL = lift.parse(
    "def add(total: [N]Float32, xs: [N]Float32, gain: Float32) ="
    "  (Zip(total, xs) >> Map((t, x) => t + gain * x), total)"
)
# Large enough that arrays are used where they lie, and that their memory is used again.
FRAMES = whole_numbers(7, 130, 131, 3)
ROWS = whole_numbers(6, 5)
ZEROS = np.zeros(5, np.float32)


def test_it_agrees_with_a_loop_and_overwrites_nothing(target):
    start = FRAMES[-1].copy()
    stream = SUBTRACT.stream(background=start, target=target)
    start[...] = np.nan
    outputs = [stream.step(frame=FRAMES[0])[1:]]
    early = stream.state["background"]
    outputs += [output[1:] for output in stream.run(frame=FRAMES[1:])]
    model = FRAMES[-1]
    for frame, output in zip(FRAMES, outputs, strict=True):
        model, expected = background(model, frame)
        assert_allclose(output, expected[1:], atol=1e-4)
    assert_allclose(stream.state["background"], model, atol=1e-5)
    assert_allclose(early, background(FRAMES[-1], FRAMES[0])[0], atol=1e-5)
    assert stream.steps == len(FRAMES)
    stream.reset()
    assert stream.steps == 0
    assert_array_equal(stream.step(FRAMES[0])[1:], outputs[0])


def test_a_run_is_lazy_and_stops_where_its_consumer_does(target):
    taken = []

    def camera():
        """Like many, it fills one buffer again and again."""
        buffer = np.empty(5, np.float32)
        for k in itertools.count(1):
            taken.append(threading.current_thread())
            buffer[...] = k
            yield buffer

    stream = TOTAL.stream(total=ZEROS, target=target)
    outputs = stream.run(xs=camera(), gain=2)
    assert not taken
    assert [x[0] for x in itertools.islice(outputs, 4)] == [0, 2, 6, 12]
    assert len(taken) == (4 if target in ("c", "opencl") else 5)
    assert set(taken) == {threading.current_thread()}
    assert (stream.steps, stream.state["total"][0]) == (4, 20)
    stream.reset()
    assert [x[0] for x in itertools.islice(outputs, 2)] == [0, 10]


def test_a_bad_step_leaves_the_state_as_it_was(target):
    source = "def f(s: [N]Float32, xs: [N]Float32, k: Int) = (VVAdd(s, xs), xs[k])"
    stream = lift.parse(source).stream(s=ZEROS, target=target)
    for _ in range(2):
        before = stream.state["s"]
        for inputs, message in [
            ((np.ones(4), 0), r"xs: \[N\]Float32"),
            ((np.ones((5, 1)), 0), r"shape \(5, 1\)"),
            ((ROWS[0], 0.5), "k must hold Int"),
            ((ROWS[0], 5), "index 5 is out of range"),
            ((ROWS[0],), "k is missing"),
        ]:
            with pytest.raises(lift.LiftError, match=message):
                stream.step(*inputs)
            assert_array_equal(stream.state["s"], before)
        assert stream.step(ROWS[1], 2) == ROWS[1, 2]
    for bad in ({"xs": [*ROWS[:2], np.ones(3), ROWS[3]], "k": 0}, {"xs": ROWS[:3], "k": [0, 0, 9]}):
        stream.reset()
        seen = []
        with pytest.raises(lift.LiftError):
            seen.extend(stream.run(**bad))
        assert seen == list(ROWS[:2, 0])
        assert_array_equal(stream.state["s"], ROWS[:2].sum(0))


def test_an_interrupt_after_the_kernels_leaves_the_state_too(target, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    stream = TOTAL.stream(total=ZEROS, target=target)
    stream.step(ROWS[0], 1)
    with monkeypatch.context() as patch:
        patch.setattr(Transition, "delivered", interrupt)
        for call in (stream.step, lambda *args: next(stream.run([args[0]], 1))):
            with pytest.raises(KeyboardInterrupt):
                call(ROWS[1], 1)
    assert_array_equal(stream.step(ROWS[1], 1), ROWS[0])


def test_scalars_tuples_and_bound_inputs(target):
    program = lift.parse(
        "def f(w: [N]Float32, xs: [N]Float32, count: Int, range: (Float32, [N]Float32)) ="
        "  let (low, last) = range in let y = Dot(w, xs) in"
        "  (count + 1, (Min(low, y), xs), y, last)"
    ).bind(w=ROWS[0])
    stream = program.stream(count=0, range=(np.inf, ZEROS), target=target)
    ys, lasts = zip(*stream.run(ROWS), strict=True)
    assert_array_equal(ys, ROWS @ ROWS[0])
    assert_array_equal(lasts, [ZEROS, *ROWS[:-1]])
    assert (stream.inputs, list(stream.state)) == (("xs",), ["count", "range"])
    assert (stream.state["count"], stream.state["range"][0]) == (6, min(ys))
    assert type(ys[0]) is np.float32


def test_streams_with_no_outputs_no_inputs_or_no_state():
    double = lift.parse("def f(x: Int64) = 2 * x").stream(x=1, target="c")
    assert list(itertools.islice(double.run(), 40)) == [()] * 40
    assert double.state["x"] == 2**40
    sums = lift.parse("def f(xs: [N]Int) = Sum(xs)").stream(target="c")
    assert list(sums.run([[1, 2], [3, 4, 5]])) == [3, 12]
    assert list(sums.run([])) == []


def test_an_untyped_number_takes_the_type_that_it_needs():
    stream = lift.parse("def f(total, x) = (total + x, total)").stream(total=0, target="c")
    assert list(stream.run(np.array([0.5, 0.25, 1]))) == [0, 0.5, 0.75]
    stream.reset()
    assert stream.state["total"].dtype == np.float64


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda: TOTAL.stream(totl=ZEROS), "Did you mean total"),
        (lambda: TOTAL.stream(total=0), "total must be"),
        (lambda: TOTAL.stream(total=ZEROS, xs=ZEROS, gain=1), "too few results"),
        (lambda: TOTAL.stream(gain=1).step(ZEROS, ZEROS), r"next value, result 1 of add, is \[5\]"),
        (lambda: TOTAL.stream(total=ZEROS).step(ZEROS, 1, total=ZEROS), "total is state"),
        (lambda: TOTAL.stream(total=ZEROS).run(ZEROS, 1), "xs is a single value"),
        (lambda: TOTAL.stream(total=ZEROS).run(ROWS, [1, 2]), "xs has 6 and gain has 2"),
        (lambda: TOTAL.stream(total=ZEROS).run("video.mp4", 1), "xs is a str"),
        (lambda: TOTAL.stream(total=ZEROS).state["totl"], "Did you mean total"),
        (lambda: lift.parse("def f(n: Int) = (n, Generate(n, Abs))").stream(n=1).step(), "a size"),
    ],
)
def test_misuse(use, message):
    with pytest.raises(lift.LiftError, match=message):
        use()


def test_threads_take_turns(target):
    stream = TOTAL.stream(total=ZEROS, target=target)
    with ThreadPoolExecutor(4) as pool:
        before = list(pool.map(lambda _: stream.step(ZEROS + 1, 1)[0], range(100)))
    assert sorted(before) == list(range(100))


def test_an_accelerator():
    rnn = lift.load(EXAMPLES / "rnn.lift")
    W, U, b = whole_numbers(5, 5) / 8, whole_numbers(5, 5, seed=1) / 8, ROWS[0] / 8
    stream, h = rnn.bind(W=W, U=U, b=b).stream(h=ZEROS, target="simple"), ZEROS
    for x in ROWS:
        stream.step(x)
        h = np.tanh(W @ x + U @ h + b)
    assert_allclose(stream.state["h"], h, atol=0.02)


def test_outputs_stay_on_the_device_of_the_frames():
    stream = TOTAL.stream(total=ZEROS)
    outputs = list(stream.run(map(to_opencl, ROWS), 1))
    assert_array_equal([each.get() for each in outputs[1:]], ROWS.cumsum(0)[:-1])


def test_the_state_is_copied_only_when_it_is_asked_for(driver):
    stream = SUBTRACT.stream(background=FRAMES[0, :4], target="cuda")
    list(stream.run(FRAMES[:, :4]))
    up, down, allocations = (driver[name] for name in ("uploaded", "downloaded", "allocations"))
    outputs = [stream.step(frame) for frame in FRAMES[:, :4]]
    assert driver["uploaded"] - up == FRAMES[:, :4].nbytes
    assert driver["downloaded"] - down == sum(output.nbytes for output in outputs)
    assert driver["allocations"] - allocations <= 1


def test_transfers_overlap_the_kernels(monkeypatch):
    """Each step's kernels wait for the next frame's upload, which would otherwise follow them."""
    uploads, put, call = threading.Semaphore(0), DeviceMemory.put, Transition.__call__
    stream = TOTAL.bind(gain=1).stream(total=ZEROS, target=discrete())
    stream.step(ZEROS)

    def counted(memory, array):
        uploads.release()
        return put(memory, array)

    def patient(transition, before, inputs):
        for _ in range(2 if before.steps == 1 else 1 if before.steps < len(ROWS) else 0):
            assert uploads.acquire(timeout=60)
        return call(transition, before, inputs)

    monkeypatch.setattr(DeviceMemory, "put", counted)
    monkeypatch.setattr(Transition, "__call__", patient)
    assert_array_equal(list(stream.run(ROWS))[1:], ROWS.cumsum(0)[:-1])


@pytest.mark.parametrize(
    ("target", "steps"),
    [
        ("c", 10_000),
        ("opencl", 10_000),
        ("discrete", 600),
        pytest.param("discrete", 10_000, marks=pytest.mark.slow),
    ],
    indirect=["target"],
)
def test_memory_stays_flat(target, steps):
    """A step that leaked an array would add 64 KiB, and one that leaked an object, a block."""
    frame = whole_numbers(1 << 14)
    stream = TOTAL.bind(gain=0).stream(total=frame, target=target)
    outputs = stream.run(itertools.repeat(frame))

    def used_after(count):
        assert sum(1 for _ in itertools.islice(outputs, count)) == count
        gc.collect()
        return np.array([psutil.Process().memory_info().rss, sys.getallocatedblocks()])

    before = used_after(100)
    resident, blocks = used_after(steps) - before
    assert resident < 8 << 20
    assert blocks < 500


BLOCKS = lift.parse("""def add(total: [K]Float32, block: [N][K]Float32, n: Int) =
  let sums = Probe("sums", block >> Map(Sum)) in
  (VVAdd(total, Transpose(block) >> Map(Sum)), Take(n, sums))""")


@pytest.mark.parametrize(("target", "vary"), [("c", ["N", "n"]), ("opencl", True)])
def test_one_build_serves_steps_whose_sizes_vary(target, vary, tmp_path):
    stream = BLOCKS.stream(total=ZEROS, target=target, vary=vary)
    blocks, builds = [whole_numbers(n, 5) for n in (3, 0, 40, 1, 3)], set()
    counts = [len(block) // 2 for block in blocks]
    for block, n, output in zip(blocks, counts, stream.run(blocks, counts), strict=True):
        assert_array_equal(output, block.sum(1)[:n])
        assert_array_equal(stream.probes["sums"], block.sum(1))
        builds.add(transition_for(stream, {"block": block, "n": n}).compilation)
    assert len(builds) == 1
    for inputs, message in ((ROWS, 7), "Take"), ((whole_numbers(2, 6), 1), "block"):
        with pytest.raises(lift.LiftError, match=message):
            stream.step(*inputs)
    stream.save(tmp_path / "state.npz")
    fixed = BLOCKS.stream(total=ZEROS)
    fixed.restore(tmp_path / "state.npz")
    assert_array_equal(fixed.state["total"], np.concatenate(blocks).sum(0))


def test_a_size_that_varies_changes_neither_the_state_nor_a_fixed_size():
    program = lift.parse("def f(last: [K]Int, xs: [N]Int, n: Int) = (xs, Take(n, last))")
    stream = program.stream(last=[1, 2, 3], target="c", vary=["K", "N"])
    assert list(stream.step([4, 5, 6], 2)) == [1, 2]
    with pytest.raises(lift.LiftError, match="its next value"):
        stream.step([7, 8], 2)
    assert list(stream.step([7, 8, 9], 1)) == [4]
