"""A team of threads that stays together for a whole call, so that its kernels need no launches.

The first thread to arrive leads: it follows the host's steps, and deals out the workers of each
parallel kernel. A member gets the same workers every time, whose data is still in its cache, and
then takes those that others haven't begun. So nobody waits for a member that hasn't arrived, and
the team can't deadlock even if its threads run one after another.
"""

from __future__ import annotations

from collections.abc import Sequence

from lift.codegen.control import Steps, loop_spans
from lift.codegen.effort import operations_in
from lift.codegen.module import Kernel
from lift.ir.machine import Machine

_LONGEST_WAIT = 2**26
"""The operations of a sequential kernel that the others may spin through: some milliseconds."""
_PATIENCE = 256
"""The spins before a member takes another's workers, whose data it would first have to fetch."""
_APART = 16
"""The `long`s from one of the team's numbers to the next, so that they share no cache line."""
_YIELD_IN_OPENCL = """\
// A kernel can't call the C library, so it asks Linux itself.
static inline void sched_yield(void) {
  #if defined(__linux__) && defined(__x86_64__)
  long call = 24;
  __asm__ volatile("syscall" : "+a"(call) : : "rcx", "r11");
  #elif defined(__linux__) && defined(__aarch64__)
  __asm__ volatile("mov x8, 124; svc 0" : : : "x0", "x8");
  #endif
}"""


def team_size(kernels: Sequence[Kernel], steps: Steps, machine: Machine, sizes_vary: bool) -> int:
    """The members of the team that runs a module, or 0 if its kernels are launched one by one."""
    launches_often = any(loop_spans(steps)) or sum(kernel.workers > 1 for kernel in kernels) > 1
    if machine.gpu or machine.cores == 1 or not (machine.has_team and launches_often):
        return 0
    alone = (kernel.piece.statements for kernel in kernels if kernel.workers == 1)
    is_brief = all(operations_in(each, sizes_vary) <= _LONGEST_WAIT for each in alone)
    return machine.cores if is_brief else 0


def team_numbers(members: int) -> int:
    """How many `long`s a team shares. They must all be 0 when a call starts."""
    return _APART * (2 + members)


def dismissed_team(members: int) -> list[int]:
    """The numbers of a team whose leader has come and gone. Whoever joins it does nothing."""
    return [1] + [-1] * (team_numbers(members) - 1)


def team_functions(members: int, space: str) -> str:
    """`lift_deal` and `lift_join`. They call `lift_work` and `lift_lead`, which are the module's.

    `space` is the qualifier of shared memory, which only OpenCL has.
    """
    shared = f"{space}long *team, {space}void **memory"
    return f"""\
// The team counts its members, and the workers that the leader's helpers have finished. Each member
// also has a hand: a kernel's number, and the end and the start of a range of workers.
enum {{ lift_members = {members}, lift_patience = {_PATIENCE} }};
enum {{ lift_all_came = 1, lift_finished = {_APART} }};
#define LIFT_HAND(member) (team + {_APART} * (2 + (member) % lift_members))
#define LIFT_HAS_WORK(hand) (((hand) & 0xffff) < ((hand) >> 16 & 0xffff))
#define LIFT_DISMISSED (-1L)

{_YIELD_IN_OPENCL if space else "int sched_yield(void);"}

// After a long wait, the thread that is awaited may have no core, so this one offers its own.
static inline void lift_pause(long spins) {{
  #if defined(__x86_64__)
  __builtin_ia32_pause();
  #endif
  if (spins % 4096 == 4095) sched_yield();
}}

// A member takes workers from the start of its own hand, or else from the end of each other one.
static long lift_take(long member, int from_others, {shared}) {{
  long finished = 0;
  for (long k = from_others; k < (from_others ? lift_members : 1); k++) {{
    {space}long *place = LIFT_HAND(member + k);
    long hand = __atomic_load_n(place, __ATOMIC_RELAXED);
    while (LIFT_HAS_WORK(hand)) {{
      long rest = from_others ? hand - 0x10000 : hand + 1;
      if (__atomic_compare_exchange_n(place, &hand, rest, 0, __ATOMIC_ACQUIRE, __ATOMIC_RELAXED)) {{
        lift_work(hand >> 32, (from_others ? rest >> 16 : hand) & 0xffff, memory);
        finished++;
        hand = rest;
      }}
    }}
  }}
  return finished;
}}

static void lift_deal(long number, long workers, {shared}) {{
  long goal = __atomic_load_n(team + lift_finished, __ATOMIC_RELAXED) + workers;
  for (long k = lift_members - 1; k >= 0; k--) {{
    long start = k * workers / lift_members, end = (k + 1) * workers / lift_members;
    __atomic_store_n(LIFT_HAND(k), number << 32 | end << 16 | start, __ATOMIC_RELEASE);
  }}
  goal -= lift_take(0, 0, team, memory);
  long taken = 0, spins = team[lift_all_came] ? 0 : lift_patience;
  for (; __atomic_load_n(team + lift_finished, __ATOMIC_ACQUIRE) < goal - taken; spins++) {{
    if (spins == lift_patience) taken = lift_take(0, 1, team, memory);
    lift_pause(spins);
  }}
  // A member that left its whole hand has no core, so the leader won't wait for it again.
  team[lift_all_came] = taken * lift_members < workers;
}}

static void lift_lead({shared});

__attribute__((noinline)) static void lift_join({shared}) {{
  long member = __atomic_fetch_add(team, 1, __ATOMIC_RELAXED);
  if (member == 0) {{
    lift_lead(team, memory);
    for (long k = 1; k < lift_members; k++)
      __atomic_store_n(LIFT_HAND(k), LIFT_DISMISSED, __ATOMIC_RELAXED);
    return;
  }}
  for (long spins = 0;; spins++) {{
    long hand = __atomic_load_n(LIFT_HAND(member), __ATOMIC_RELAXED);
    if (hand == LIFT_DISMISSED) return;
    if (LIFT_HAS_WORK(hand)) spins = 0;
    if (spins == 0 || spins == lift_patience) {{
      long finished = lift_take(member, spins > 0, team, memory);
      if (finished) __atomic_fetch_add(team + lift_finished, finished, __ATOMIC_RELEASE);
    }}
    lift_pause(spins);
  }}
}}
"""
