"""The default strategy for GPUs. It reads extents, strides and operators' laws, never a name."""

from __future__ import annotations

from lift.ir.errors import LiftError
from lift.ir.nests import is_lowered
from lift.rewrites.derivation import Derivation
from lift.rewrites.schedules.arranging import arrange_stages
from lift.rewrites.schedules.convolutions import choose_algorithms
from lift.rewrites.schedules.gpu.groups import merge_results
from lift.rewrites.schedules.gpu.schedule import schedule_stage
from lift.rewrites.schedules.ranges import mask_ranges, narrow_ranges
from lift.rewrites.schedules.reductions import cascade_long_sums
from lift.rewrites.schedules.stages import each_stage
from lift.rewrites.schedules.storage import choose_layouts, precompute
from lift.rewrites.strategy import Strategy, apply


def default() -> Strategy:
    """Fuse, then spread each stage over a GPU's work-groups, within the device's limits.

    A program that already says how its loops run was scheduled by hand, and stays as it is.
    """
    whole = (
        apply("index-form")
        >> arrange_stages
        >> precompute
        >> choose_layouts
        >> choose_algorithms
        >> merge_results
        >> mask_ranges(schedule_stage)
        >> each_stage(schedule_stage)
        >> cascade_long_sums
        >> narrow_ranges
    )

    def run(derivation: Derivation) -> Derivation:
        if derivation.machine is None or derivation.machine.gpu is None:
            hint = "Leave the strategy out, and the target uses its own."
            raise LiftError("this strategy is for GPUs", hint=hint)
        return derivation if is_lowered(derivation.function.body) else whole(derivation)

    return Strategy(run)
