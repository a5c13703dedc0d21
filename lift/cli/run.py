"""`lift run`."""

import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import Annotated, Any

from typer import Option

from lift.checking import Agreement, verify
from lift.cli import options
from lift.cli.console import counted, note
from lift.cli.data import instance_to_run
from lift.cli.loading import load_strategy, load_template
from lift.cli.outcome import Outputs
from lift.cli.request import Request
from lift.cli.summary import plain
from lift.ir.types import assemble, flatten
from lift.targets import find_target


def run(
    file: options.File,
    values: options.Values = None,
    output: options.Output = None,
    check: Annotated[bool, Option("--check", help="Compare with the interpreter.")] = False,
    archives: options.Archives = None,
    sizes: options.Sizes = None,
    shapes: options.Shapes = None,
    random: options.Random = False,
    seed: options.Seed = 0,
    entry: options.Entry = None,
    rules: options.RuleFiles = None,
    strategy: options.Strategy = None,
    plan: options.Plan = None,
    target: options.Target = None,
    device: options.Device = None,
    profile: options.Profile = None,
    exact: options.Exact = False,
    no_host: options.NoHost = False,
    trace: options.Trace = None,
    json: options.Json = False,
) -> None:
    """Compile a program and run it.

    Without -o, print a summary of the result. On an accelerator, print the simulator's report.
    """
    request = Request.parse(values, archives, sizes, shapes)
    chosen = load_strategy(strategy, plan)
    outputs = Outputs(output, trace, json)
    outputs.check_writable()
    instance = instance_to_run(load_template(file, entry, rules), request, seed if random else None)

    start = time.perf_counter()
    found = find_target(target, device, profile)
    found = found.tracing() if trace else found
    compilation = instance.compile(found, chosen, exact, not no_host)
    summary, built = compilation.summary, compilation.built
    rewrites, kernels = len(summary.reasons), built.stats.kernels
    made = f"{counted(rewrites, 'rewrite')}, {counted(kernels, 'kernel')}"
    made += ", by the tuned plan" * summary.is_tuned
    made += ", from the cache" * compilation.is_cached
    note(f"compiled for {found.name} in {time.perf_counter() - start:.2f} s: {made}")
    conversion = compilation.conversion
    for reason in conversion.reasons if conversion else ():
        note(f"converted: {reason}")
    with interruptible():
        arrays = built.run(flatten(tuple(instance.arguments.values.values())))
    result = assemble(instance.function.body.type, arrays)
    agreement = verify(instance, result, exact, conversion) if check else None
    outputs.deliver(
        result,
        built.report,
        target=found.name,
        rewrites=rewrites,
        kernels=kernels,
        check=_as_json(agreement) if agreement else None,
    )
    if agreement and not json:
        print(f"check: {agreement}")


def _as_json(agreement: Agreement) -> dict[str, Any]:
    return {key: plain(value) for key, value in asdict(agreement).items() if value is not None}


@contextmanager
def interruptible() -> Iterator[None]:
    """Python handles Ctrl-C only once a kernel returns, which an endless `While` never does."""
    handler = signal.getsignal(signal.SIGINT)
    if handler is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
