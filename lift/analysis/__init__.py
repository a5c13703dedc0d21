"""What a term does. Every target, quantisation, the advisor and the search ask here.

    accesses.py       Which elements it reads, how often, and with what strides
    locality.py       What neighbouring iterations read: runs, columns, or the same elements
    sums.py           What a fold adds up, however it is spelt
    digits.py         The loops that a merged loop was made from, and several loops as one axis
    contractions.py   Its sums of products, by batch, rows, columns, steps and windows
    constants.py      The stages that are known before any call
    cost.py           The cost model: `Work`, which a machine's `Rates` turn into cycles
    estimate.py       The cost of a whole program, found by following the lowering
    ledger.py         The `Work` of each operation and access that `estimate.py` meets
    levels.py         The time of a loop, from its work, its chains of operations and its traffic
    traffic.py        The cache lines that an access brings in from each level of memory

Nothing here rewrites a program or knows a target. A strategy that has a choice counts the `Work` of
each option, or rewrites the program each way and asks for an `estimate`.
"""
