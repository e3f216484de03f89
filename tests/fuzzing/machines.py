"""Other ways to run compiled code: for other processors, and on many threads."""

from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from functools import cache
from unittest import mock

import llvmlite.binding as llvm
import scipy.linalg
from simulated_gpu import SimulatedGpu

import tangens as tg
from tangens.compiler import pipeline
from tangens.compiler.cuda.launcher import Launcher
from tangens.compiler.cuda.program import compile_for_gpu
from tangens.compiler.emit.statements import emit
from tangens.compiler.lowering.program import lower
from tangens.compiler.native.target import Target, current_target, optimized
from tangens.control.call import TracedFunction
from tangens.core.boundary import Arguments
from tangens.core.interpreter import ForGpu
from tangens.core.machine import CPU, GPU, GRID

WIDTHS = [2, 4, 8, 16]


def targets():
    """This processor and, if it has AVX-512, one with AVX2 alone: at each width, and their own."""
    host = current_target()
    older = [Target("haswell", "+avx2,+fma")] * host.has_masks
    return [replace(x, forced_width=width) for x in [host, *older] for width in [None, *WIDTHS]]


@contextmanager
def patched(module, **values):
    """Nothing compiled meanwhile is kept, nor is anything used that was compiled before."""
    fresh = pipeline._generate.__wrapped__ if hasattr(pipeline._generate, "cache_clear") else None
    with ExitStack() as stack:
        stack.enter_context(mock.patch.multiple(module, **values))
        if fresh:
            stack.enter_context(mock.patch.object(pipeline, "_generate", fresh))
        yield


def compiling_for(target):
    return patched(pipeline, current_target=lambda: target)


@contextmanager
def tuned(**constants):
    """With other constants in the CPU's description."""
    with patched(pipeline, CPU=CPU), mock.patch.dict(vars(CPU), constants):
        yield


@contextmanager
def as_if_large():
    """Small programs get what large ones do: chunks for threads, blocks, swaps and loops."""
    with tuned(
        worth_threads=200,
        chunk_work=100,
        most_chunks=8,
        steps_keeping_awake=2,
        smallest_shared=4,
        worth_taping=2,
        largest_in_cache=20,
        band_rows=3,
        largest_in_last_cache=20,
        longest_short_row=4,
        long_side=8,
        product_block=14,
        crowded_scatter=1,
        worth_sharing_scatter=2,
        worth_swapping=1,
        worth_writing_aside=1,
        largest_inlined_matrix=2,
        longest_single_sum=3,
        shortest_fused_concatenation=2,
    ):
        yield


@contextmanager
def threads(count):
    before = tg.get_num_threads()
    tg.set_num_threads(count)
    try:
        yield
    finally:
        tg.set_num_threads(before)


def traced(function, args):
    return TracedFunction("jit", function, Arguments((args, {})))


@contextmanager
def as_if_large_on_gpu():
    """Small programs get grids, blocks, barriers between them, atomics, blocked scans and swaps."""
    grid = {
        "launch_work": 8, "barrier_work": 2, "most_work_for_one_block": 100, "shortest_share": 2,
        "fewest_scattered_at_once": 2, "longest_scan_in_turn": 2, "fewest_sorted_updates": 2,
        "threads_at_full_speed": 4, "shared_bytes": 200, "first_tape_rows": 2,
    }  # fmt: skip
    machine = {"worth_swapping": 1, "worth_library": 200, "worth_library_in_loop": 200}
    with mock.patch.dict(vars(GRID), grid), mock.patch.dict(vars(GPU), machine):
        yield


def on_gpu(function, as_if_large):
    def run(*args):
        with as_if_large_on_gpu() if as_if_large else nullcontext():
            with ForGpu("jit"):
                trace = traced(function, args)
            launcher = Launcher(compile_for_gpu(trace.graph), SimulatedGpu(), trace.captured)
        with mock.patch.dict("sys.modules", {"cupyx.scipy.linalg": scipy.linalg}):
            outputs = launcher(args, {}, frozenset())
        return trace.result.rebuild(x.get()[()] for x in outputs)

    return run


@cache
def _arm():
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple("aarch64-unknown-linux-gnu").create_target_machine()


def arm_assembly(function, args):
    kernel = lower(pipeline.improved(traced(function, args).graph, pipeline.passes_for(CPU)), CPU)
    module = optimized(emit(kernel, CPU), _arm())
    module.verify()
    return _arm().emit_assembly(module)
