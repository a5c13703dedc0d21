"""`lift run`."""

import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Option

from lift.cli import files, options, summary
from lift.cli.console import counted, note, print_json
from lift.cli.data import instance_to_run
from lift.cli.loading import load_strategy, load_template
from lift.cli.request import Request
from lift.cli.verify import verify
from lift.program import Program


def run(
    file: options.File,
    values: options.Values = None,
    output: Annotated[
        Path | None,
        Option("--output", "-o", metavar="FILE", help="A .npy, .npz, .csv, .txt or .png to write."),
    ] = None,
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
    exact: options.Exact = False,
    json: options.Json = False,
) -> None:
    """Compile a program and run it.

    Without -o, print a summary of the result.
    """
    request = Request.parse(values, archives, sizes, shapes)
    chosen = load_strategy(strategy, plan)
    if output is not None:
        files.check_writable(output)
    template = load_template(file, entry, rules)
    instance = instance_to_run(template, request, seed if random else None)
    inputs = instance.arguments.values.values()

    start = time.perf_counter()
    compiled = Program(template).compile(
        *inputs, target=target, device=device, strategy=chosen, exact=exact
    )
    built = time.perf_counter()
    rewrites, kernels = len(compiled.derivation), compiled.stats.kernels
    made = f"{counted(rewrites, 'rewrite')}, {counted(kernels, 'kernel')}"
    note(f"compiled for {compiled.target} in {built - start:.2f} s: {made}")
    with _interruptible():
        result = compiled(*inputs)
    agreement = verify(instance, result, exact) if check else None
    if output is not None:
        files.write_result(output, result)
        note(f"wrote {output}")

    if json:
        print_json(
            {
                "target": compiled.target,
                "rewrites": rewrites,
                "kernels": kernels,
                "results": summary.as_json(result),
                "check": asdict(agreement) if agreement else None,
                "output": str(output) if output else None,
            }
        )
        return
    if output is None:
        print(summary.describe(result))
    if agreement:
        print(f"check: {agreement}")


@contextmanager
def _interruptible() -> Iterator[None]:
    """Python handles Ctrl-C only once a kernel returns, which an endless `While` never does."""
    handler = signal.getsignal(signal.SIGINT)
    if handler is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
