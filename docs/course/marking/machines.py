"""Lesson 6: the simulator. A stream names the instruction, so nothing can work around it."""

import json
import tomllib
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import lift
from marking.evidence import (
    PROGRAMS,
    command,
    compare,
    draw,
    exercise,
    require,
    within,
)


def _simulated(stream, answer, truth, **inputs):
    """The report on a stream, once its result has been checked."""
    with TemporaryDirectory() as folder:
        data = Path(folder) / "inputs.npz"
        np.savez(data, **inputs)
        words = ["simulate", PROGRAMS / stream, "--target", answer, "--inputs", data, "--json"]
        outcome = json.loads(command(*words))
    compare(np.array(outcome["results"][0]["values"], np.float32), truth, inputs)
    return outcome["report"]


@exercise("6a-tanh.toml")
def tanh(answer):
    x = draw(10)[0] / 4
    report = _simulated("tanh.stream", answer, np.tanh(x), x=x)
    yield "programs/tanh.stream agrees with NumPy"
    busy = report["busy"].get("vector", 0)
    require(busy == 3, f"10 elements should keep the vector engine busy for 3 cycles, not {busy}")
    # The load and the store take 14 cycles each.
    latency = report["cycles"] - busy - 28
    require(latency == 6, f"the result should be ready 6 cycles later, not {latency}")
    yield "its timing is the data sheet's"
    cell = lift.parse("MVMul(W, x) >> Map(Tanh)")
    cell.compile(*draw((16, 16), 16), target=str(answer), host=False)
    yield "the compiler uses it, and leaves nothing to the host"


@exercise("6b-mac.toml")
def mac(answer):
    acc, matrix, v = draw(8, (8, 8), 8)
    _simulated("mac.stream", answer, acc + v @ matrix, acc=acc, M=matrix, v=v)
    yield "programs/mac.stream agrees with NumPy's acc + v @ M"


@exercise("6c-budget.toml")
def budget(answer):
    # Compiling comes first, since Lift says best what is wrong with a broken description.
    batch, shapes = lift.load(PROGRAMS / "batch.lift"), [(48, 48), 48, (8, 48)]
    batch.emit(*draw(*shapes), target=str(answer))
    yours, given = (
        tomllib.loads(path.read_text(encoding="utf-8-sig"))
        for path in (answer, PROGRAMS / "second.toml")
    )
    given["memories"]["dram"]["bandwidth"] = "bandwidth"
    for part in ("memories", "engines", "instructions"):
        require(yours[part] == given[part], f"only [parameters] may change, but [{part}] did")
    price = yours["parameters"]["side"] + 2 * yours["parameters"]["bandwidth"]
    require(price <= 32, f"its price is {price}, which is over 32")
    yield f"its price is {price}"
    yield within(2300, batch, answer, *shapes)
