"""The scheduler: what is stored, fused, tiled, vectorized and threaded.

Each choice is a pure function from a `Site`, and facts about the work, to a plan (`plans.py`).
Lowering asks for a plan when it reaches the work, since only then are the strides and the cost of
all that is fused into a loop known. It carries the plan out, and the `Schedule` records it.
"""
