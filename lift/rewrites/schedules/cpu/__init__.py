"""The default strategy for CPUs. It reads extents, strides and operators' laws, never a name."""

from __future__ import annotations

from lift.rewrites.schedules.arranging import arrange_stages
from lift.rewrites.schedules.convolutions import choose_algorithms
from lift.rewrites.schedules.cpu.instructions import inline_maths, narrow_integers, pair_products
from lift.rewrites.schedules.cpu.layouts import choose_innermost
from lift.rewrites.schedules.cpu.one_pass import fuse_column_folds
from lift.rewrites.schedules.cpu.outer_loops import store_scans_by_rows
from lift.rewrites.schedules.cpu.partial_evaluation import specialise_steps, tabulate
from lift.rewrites.schedules.cpu.pipelines import plan_pipelines
from lift.rewrites.schedules.cpu.reductions import chunk_reductions
from lift.rewrites.schedules.cpu.schedule import schedule_stage
from lift.rewrites.schedules.cpu.storing import store_parts
from lift.rewrites.schedules.ranges import mask_ranges, narrow_ranges
from lift.rewrites.schedules.reductions import cascade_long_sums
from lift.rewrites.schedules.stages import each_stage
from lift.rewrites.schedules.storage import choose_layouts, precompute
from lift.rewrites.schedules.typical_sizes import at_typical_sizes, for_all_sizes
from lift.rewrites.strategy import apply, attempt

_after_fusion = (
    # Choose an algorithm for each stage.
    tabulate
    >> precompute
    >> choose_algorithms
    >> attempt(pair_products)
    >> attempt(narrow_integers)
    >> attempt(chunk_reductions)
    # Choose how the arrays lie, and which of them stay in the cache.
    >> store_scans_by_rows
    >> fuse_column_folds
    >> choose_layouts
    >> attempt(choose_innermost)
    >> attempt(plan_pipelines)
    # Tile each stage for registers and caches, and spread it over the cores.
    >> attempt(mask_ranges(schedule_stage))
    >> each_stage(schedule_stage)
    >> for_all_sizes
    >> cascade_long_sums
    >> narrow_ranges
    >> inline_maths
)
"""A pass in `attempt` is left out if it asks for a rule that can't be proved for all the sizes."""

cpu_schedule = (
    apply("index-form")
    >> at_typical_sizes
    >> specialise_steps
    # Fuse, and then store whichever parts are quicker as stages of their own.
    >> arrange_stages
    >> store_parts(judged_after=_after_fusion)
    >> _after_fusion
)
