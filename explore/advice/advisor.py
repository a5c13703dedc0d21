"""The advisor: it counts a program's kernels, times them, judges them, and tries its remedies."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from explore.advice.counts import Counts, count_kernels
from explore.advice.findings import MANY_KERNELS, WORTH_A_WORD, Advice, Finding
from explore.advice.peaks import Meter, Peaks
from explore.advice.remedies import Complaint, Remedy, inexact_remedies, prescribe
from explore.advice.simulated import advise_on_stream
from explore.advice.verdicts import Verdict, judge
from explore.measuring import stopwatch
from lift.codegen.module import stages_by_kernel
from lift.display.scalar_loops import ScalarLoop, scalar_loops
from lift.driver.options import Options
from lift.driver.pipeline import Compilation, compile_program
from lift.driver.programs import Specialisation
from lift.driver.targets import Built
from lift.driver.targets.kernels import KernelCode, KernelTarget
from lift.ir.errors import DeviceError
from lift.ir.types import flatten, leaves
from lift.runtime.executable import empty_result

_ABOVE_ROOF = 1.05
_MOST_COMPLAINTS = 5
_LEAST_GAIN, _GAIN_ON_DEFAULT = 0.8, 1.1
"""Rewrites are advised unless they turn out to be slower, beyond what noise explains. Those that
the default strategy chose against must turn out to be quicker."""


@dataclass(frozen=True)
class Observation:
    stages: tuple[str, ...]
    counts: Counts
    launches: int
    seconds: float
    """Of all the launches."""

    def verdict(self, peaks: Peaks) -> Verdict:
        return judge(self.counts, self.seconds / self.launches, peaks)


def advise(
    specialised: Specialisation,
    options: Options,
    again: bool = False,
    note: Callable[[str], None] = lambda text: None,
) -> Advice:
    """Compile a program, and run it on its arguments. `again` measures the peaks anew."""
    options = replace(options, cache=False).resolved()
    target, build = options.find_target(), compile_program(specialised, options)
    if not isinstance(target, KernelTarget):
        return advise_on_stream(target, build)
    is_default = options.strategy in (None, "default")
    call, observations, peaks = measure(specialised, build, Meter(target, note, again))
    derivation, calls = build.derivation, [call]
    verdicts = [each.verdict(peaks) for each in observations]

    notable = _notable(observations, verdicts)
    complaints = [Complaint(s, v.faults) for s, v in notable if v.bottleneck != "launch"]
    if is_large := len(observations) > MANY_KERNELS:
        # Trying them means compiling it all again, and they seldom beat the default.
        complaints = [] if is_default else complaints[:_MOST_COMPLAINTS]
    improved, remedies = prescribe(derivation, complaints, target.code_for)
    # The device may have no room for what the rewrites need.
    with suppress(DeviceError):
        if remedies:
            built = target.build(target.code_for(improved), specialised.constants)
            calls.append(_caller(built, specialised))
    seconds, *trial = stopwatch.call_times(*calls)
    gain = seconds / trial[0] if trial else 0
    if remedies and gain < (_GAIN_ON_DEFAULT if is_default else _LEAST_GAIN):
        rules = ", ".join(dict.fromkeys(step.rule for each in remedies for step in each.steps))
        note(f"tried, with no gain: {rules}")
        improved, remedies, trial = derivation, [], []
    if derivation.exact:
        remedies += inexact_remedies(derivation, complaints, target.code_for)
    remedies += _other_remedies(target, peaks, [v for _, v in notable], is_default)
    remedies += [Remedy("run `lift profile`, which adds the kernels up by layer")] * is_large
    finding = partial(_finding, scalar_loops(derivation))
    return Advice(
        derivation.function.name,
        target.name,
        peaks.device,
        peaks.arithmetic,
        {level.name: level.bandwidth for level in peaks.levels},
        peaks.parallel_launch,
        seconds,
        tuple(map(finding, _names(observations), observations, verdicts)),
        tuple(remedies),
        improved,
        trial[0] if trial else None,
    )


def measure(
    specialised: Specialisation, build: Compilation, meter: Meter
) -> tuple[stopwatch.Call, list[Observation], Peaks]:
    """A call of a program, the kernels that it launches, and the peaks to hold them against."""
    machine = build.target.machine
    assert machine is not None
    assert isinstance(build.code, KernelCode)
    peaks, call = meter.peaks(), _caller(build.built, specialised)
    module, times = build.code.main.module, stopwatch.kernel_times(call)
    # What is computed from the bound inputs comes after them, and its contents aren't at hand.
    inputs = flatten(tuple(specialised.arguments.values.values()))
    counted = count_kernels(module, machine, dict(zip(module.inputs, inputs, strict=False)))
    observations = [
        Observation(stages, counts, each.launches, each.seconds)
        for each, stages, counts in zip(times, stages_by_kernel(module), counted, strict=True)
        if each.launches
    ]
    if any(each.verdict(peaks).of_roof > _ABOVE_ROOF for each in observations):
        peaks = meter.beaten(peaks)
    return call, observations, peaks


def _caller(built: Built, specialised: Specialisation) -> stopwatch.Call:
    """Results go to the same arrays each time, so that no kernel pays for fresh pages."""
    results = [empty_result(leaf) for leaf in leaves(specialised.function.body.type)]
    return partial(built.run, specialised.inputs, results)


def _notable(
    observations: Sequence[Observation], verdicts: Sequence[Verdict]
) -> list[tuple[tuple[str, ...], Verdict]]:
    """The slowest kernels, until those that are left hardly matter together."""
    pairs = sorted(zip(observations, verdicts, strict=True), key=lambda pair: -pair[0].seconds)
    left = total = sum(each.seconds for each in observations)
    notable = []
    for each, verdict in pairs:
        if left >= WORTH_A_WORD * total:
            notable.append((each.stages, verdict))
        left -= each.seconds
    return notable


def _other_remedies(
    target: KernelTarget, peaks: Peaks, verdicts: Sequence[Verdict], is_default: bool
) -> list[Remedy]:
    """`verdicts` begins with that of the slowest kernel."""
    aims = []
    if verdicts and verdicts[0].bottleneck == "launch":
        cheaper = ", or use --target c, whose launches cost less" * (
            target.name != "c" and peaks.vector_bytes is not None
        )
        aims.append(f"give each call more data{cheaper}")
    if target.machine.gpu and peaks.vector_bytes:
        aims.append("use --target opencl: this device is a CPU, and the mapping is a GPU's")
    if any(not v.is_at_roof and v.bottleneck != "launch" for v in verdicts):
        aims += ["compare with --strategy default, which also chooses algorithms and layouts"] * (
            not is_default
        )
        aims.append("run `lift tune`, which searches tile sizes, loop orders and what to fuse")
    return [Remedy(aim) for aim in aims]


def _names(observations: Sequence[Observation]) -> Iterator[str]:
    """By their stages, and numbered where several have the same."""
    names = [_listed(each.stages) for each in observations]
    totals, seen = Counter(names), Counter[str]()
    for name in names:
        seen[name] += 1
        yield name if totals[name] == 1 else f"{name} #{seen[name]}"


def _listed(stages: Sequence[str]) -> str:
    shown = stages if len(stages) <= 3 else [stages[0], "...", stages[-1]]
    return ", ".join(shown) or "control"


def _finding(
    scalar: Sequence[ScalarLoop], name: str, observation: Observation, verdict: Verdict
) -> Finding:
    counts, launches, evidence = observation.counts, observation.launches, [*verdict.evidence]
    if counts.has_open_loops:
        evidence.append("it has loops whose lengths depend on data, each counted as one round")
    if counts.has_guesses:
        evidence.append("it has branches on data, each side counted as taken half of the time")
    if verdict.of_roof > _ABOVE_ROOF:
        evidence.append("it beats the roof: the C compiler saves it work, or a cache serves it")
    return Finding(
        name,
        launches,
        observation.seconds,
        launches * counts.operations,
        launches * counts.bytes,
        verdict.level.name,
        counts.scalar.name,
        verdict.of_roof,
        verdict.bottleneck,
        tuple(evidence),
        counts.has_open_loops,
        tuple(loop for loop in scalar if loop.stage in observation.stages and counts.lanes < 2),
    )
