"""What the compiler assumes of the machine that it compiles for. Every tuning constant is here.

Work is counted in additions of single elements, and sizes in elements. A limit of `NEVER` turns a
technique off, which is how the GPU's description says most of what a GPU does differently.

Only the first three fields differ between processors of one kind, and they decide no more than the
width of a packet. So a reduction is split in the same way everywhere, and gives the same bits.
"""

from dataclasses import dataclass

from tangens.core.types import SMALL

NEVER = 2**200
"""More than any size or amount of work."""


@dataclass(frozen=True)
class Grid:
    """A GPU's threads, of which there are enough to give each step of a loop its own."""

    # Sharing work.
    launch_work: int = 500
    """A launch, or a barrier for a whole grid, takes as long as one thread needs for this work."""
    barrier_work: int = 60
    """The same for a barrier among the threads of one block."""
    threads_to_fill: int = 2**18
    threads_at_full_speed: int = 2**16
    """More than these share the card's arithmetic units, and so each runs more slowly."""
    blocks_at_full_speed: int = 512
    most_grouped_work: int = 60
    """A thread takes several neighbouring elements of no more work, and moves them as one."""
    widest_access: int = 16
    """In bytes."""
    most_totals: int = 2**23
    """The most running totals that all the threads of a loop keep between them."""
    shortest_share: int = 16
    """A thread that keeps totals adds at least this many terms to each."""
    fewest_partial_totals: int = 4
    fewest_scattered_at_once: int = 32
    """A scatter at fewer indices takes them in turn."""
    uncrowded_totals: int = 2**14
    """A scatter into fewer elements uses copies of them, since atomics on one element queue up."""
    most_deferred_terms: int = 2**25
    """The rows of a map keep this many terms in memory before one scatter adds them up."""
    fewest_rows_adding_atomically: int = 256
    atomic_slowdown: int = 8
    """How much slower a row is if it adds to a shared total, for which it runs three times."""
    longest_scan_in_turn: int = 64
    """A longer running total goes in blocks."""
    largest_looped_matrix: int = 64
    """In rows or columns. Larger solves and factorizations go to CuPy."""
    fewest_sorted_updates: int = 1024
    """From here on, an update at indices that may repeat is sorted, instead of taken in turn."""
    longest_in_one_thread: int = 2**14
    """The same for a row of a map, whose neighbours keep the card busy, and for a draw's sums."""
    fewest_steps_for_a_warning: int = 50_000
    """In one thread, while the rest of the card waits."""
    steps_of_a_short_loop: int = 8
    """What that warning assumes for a loop whose count is known only at run time."""

    # Launching.
    warp: int = 32
    registers_for_small_state: int = 80
    """The driver would spend more on constants, and leave too few threads to hide latency."""
    block: int = 128
    """In threads, like the next two."""
    row_block: int = 256
    """For a block that has a row of a map to itself."""
    cooperative_block: int = 512
    """For a kernel whose blocks wait for one another, which is quicker if they are few."""
    most_work_for_one_block: int = 50_000
    """In statements. Neighbouring grids of less work each run in one launch of one block."""
    waves: int = 64
    """How many times over a grid fills the card. More even out the load, and fewer set up less."""
    most_loops_in_a_stage: int = 48
    """But no more than this many, since the time to compile them grows with their square."""
    shared_bytes: int = 2**15
    """How much of the card's quick memory a block takes for its own buffers."""
    most_repeated_statements: int = 64
    """Rather than wait for a launch, each thread of a grid computes this many values itself."""
    scratch_bytes: int = 2**31
    """Threads whose own buffers would take more than this take turns."""
    first_tape_rows: int = 32
    tape_growth: int = 4
    largest_packed: int = 1024
    """In bytes. Arrays up to this size travel to and from the card in one copy with the status."""
    long_run: float = 1e11
    """The host waits for a program of more statements than this, so that Ctrl-C can stop it."""


@dataclass(frozen=True, eq=False)
class Machine:
    """The defaults describe a CPU."""

    # The processor at hand.
    vector_bytes: int = 16
    has_masks: bool = False
    """Whether masked loads and stores cost about what plain ones do."""
    forced_width: int | None = None

    # What this kind of machine can do.
    grid: Grid | None = None
    has_lanes: bool = True
    """Whether one thread has SIMD lanes, and registers enough for the tiles of a product."""
    has_math_library: bool = True
    """Whether the code may call C's, as the sine of a huge angle does."""
    predicts_branches: bool = True
    """Whether a branch that is rarely taken costs less than a select."""
    recomputes_generated_rows: bool = False
    """Whether rows that follow from their index, like random bits, cost less than their loads."""

    # The work of things other than arithmetic.
    access_work: int = 3
    """Of one load or store."""
    shuffle_work: int = 10
    """Of an access whose lanes lie a few elements apart."""
    gather_work: int = 40
    """Of an access whose lanes lie anywhere."""
    scatter_work: int = 16
    """Of adding one element at a computed index."""
    horizontal_work: int = 200
    """Of combining the lanes of a packet into one number."""
    piecewise_work: int = 4
    """Of finding which piece of a padded or concatenated array holds an element."""
    most_element_work: int = 200
    """A fused element counts as at most this. A sum over operands counts shared work twice."""
    assumed_steps: int = 100
    """The count of a loop whose count is known only at run time."""
    assumed_sparse_row: int = 8
    """The same for a loop over a slice of indices."""

    # Choices that are made while tracing, before the device is known. The CPU's serve for all.
    worth_taping: int = 20
    """A loop tapes a value of this cost for its gradient, rather than computing it again."""
    short_state: int = 4
    """A loop whose values are no larger waits on its arithmetic, so taping them all is free."""
    most_taped_in_cache: int = 2**22
    """A loop tapes more than it must only while its tapes hold no more elements than this."""
    fewest_paths: int = 256
    """A loop over vectors of this many independent paths becomes a map of loops."""
    fewest_independent_steps: int = 8
    """A loop of this many independent steps becomes a map."""
    most_slab_for_each_access: int = 4
    """But not if that moves more elements than this for each one that a step reads or writes."""
    most_summed: int = 2**22
    """A loop that only adds up this many terms becomes a map of them, and a sum."""
    largest_path: int = 4 * SMALL
    large_matrix: int = 256
    """A map of products with a larger matrix becomes one product."""
    largest_inlined_matrix: int = 6
    """In rows. Larger ones would still run faster written out, but take too long to compile."""
    largest_generated_matrix: int = 768
    """In rows. Larger Cholesky factorizations and triangular solves go to LAPACK."""
    most_band_per_entry: int = 48
    """A sparse matrix is factored as a band if that has at most this many elements per entry."""
    widest_serial_band: int = 64
    """In diagonals above the main one. Beyond it LAPACK wakes threads for every few rows, which
    pays only if the band is nearly full, and can stall for seconds on a busy machine."""
    most_wide_band_per_entry: int = 4
    tallest_generated_band: int = 16
    """In diagonals of the factors. A band up to this is factored in registers, without LAPACK."""
    most_product_diagonals: int = 27
    """A sparse product goes diagonal by diagonal if the entries nearly fill at most this many."""
    sparse_terms_per_step: int = 4
    """Otherwise it goes row by row, and takes this many of a long row's terms at once."""

    # Fusion and placement.
    worth_storing: int = 12
    """Arithmetic that costs more than writing an element out and reading it back."""
    worth_storing_output: int = 4
    """The same for a graph's output, which is written anyway."""
    most_fused_pads: int = 8
    fuses_large_writes: bool = False
    """Whether a write to most of any array is fused as a pad is, to save a pass over memory."""
    shortest_fused_concatenation: int = 2 * SMALL
    largest_stored_halves: int = 2**14
    """One loop writes both halves of a concatenation. In the cache, that is quicker than fusing."""
    longest_fused_reduction: int = 0
    """A reduction or a product with up to this many terms can be fused like any formula."""
    deepest_fusion: int = 60
    """In operations. Lowering recurses through them, and Python's stack is limited."""
    few_elements: int = 4
    """Outside loops, a longer row in memory compiles more quickly as a packet than as scalars."""
    worth_precomputing: int = 8
    """Rows of this much work an element are computed before their loop, across the lanes."""
    most_precomputed: int = 2**17
    """A loop whose terms are computed before it goes in strips of this many, to stay in cache."""
    worth_swapping: int = 128
    """A carry of this size exchanges buffers with its next value, instead of being copied."""
    worth_writing_aside: int = 2**12
    """A stencil on an array of this size fills a new one, instead of being copied into the old."""
    worth_a_journal: int = 64
    """A taped carry of this size may keep what its steps overwrite, instead of copies of itself."""
    journal_work: int = 4
    """Entering an element in a journal and restoring it takes as long as copying this many."""
    widest_nested_row: int = NEVER
    """Operations on longer rows than this keep loops of their own."""
    short_axis: int = 4
    """An axis up to this length is unrolled, innermost."""
    most_jacobian_columns: int = 32
    """A Jacobian with up to this many columns is computed a row at a time."""
    fewest_steps_for_layout: int = 4
    """A loop of this many steps has the arrays that each step reads laid out beforehand."""
    worth_transposing: int = 8
    """A matrix is transposed around a loop that goes through it by columns this many times."""
    longest_short_row: int = 64
    """A matrix with rows up to this long multiplies a vector more quickly by columns."""
    largest_in_cache: int = 2**17
    """The columns of a larger matrix are reduced all together, a band of rows at a time."""
    band_rows: int = 8
    largest_in_last_cache: int = 2**22
    """Several vectors that multiply a larger matrix share one pass over it."""

    # Unrolling.
    most_unrolled_steps: int = 8
    most_unrolled_work: int = 100
    """For one elementwise operation on a small array."""
    most_unrolled_work_in_lanes: int = 350
    most_unrolled_reduction: int = 600
    longest_chain: int = 7
    """More unrolled terms than this are combined in two halves, which run side by side."""
    most_unrolled_map: int = 2500
    most_speculated_work: int = 8
    """Both sides of a branch run, and a select follows, if together they are no more work."""

    # Accuracy.
    longest_single_sum: int = 32
    """A running total in float32 takes at most this many terms. Longer sums go in blocks."""

    # Threads.
    worth_threads: int = 600_000
    steps_keeping_awake: int = 32
    smallest_shared: int = 12_000
    """In a loop of that many steps, threads share every pass over an array of this size."""
    worth_threads_in_slice: int = 16_000
    """For a packet of the rows of a slice whose length is known only at run time."""
    chunk_work: int = 200_000
    chunks_together: int = 4
    """Chunks come in multiples of this, so that a few threads get equal shares of every loop."""
    most_chunks: int = 128
    large_totals: int = 512
    """A loop with this many running totals gets a quarter as many chunks."""
    work_for_each_total: int = 16
    """Clearing and combining a copy of a total is worth it after this much other work."""
    crowded_scatter: int = 128
    """With this many terms for each element, threads add them up in copies of their own."""
    worth_sharing_scatter: int = 40_000
    worth_library_threads: int = 2**25
    """Between loops on the pool's threads, a smaller call of BLAS or LAPACK runs on one."""
    worth_releasing_gil: int = 50_000

    # Lanes.
    typical_lanes: int = 8
    """The width that choices assume, so that they are the same on every processor."""
    fewest_lanes: int = 4
    worth_a_gather: int = 2
    """The least work for each element of a long row, if lanes are to gather or scatter it."""
    fills_packets: int = 64
    """An array of this size keeps the lanes busy by itself."""
    widest_loop_state: int = 512
    """Loops on larger arrays do not run side by side, as their state would leave the cache."""
    hot_share: float = 0.005
    """The share of a program's work from which a loop gets wide packets and a separate tail."""
    short_body: int = 40
    """In statements, like the next three."""
    moderate_body: int = 900
    largest_body_with_tail: int = 150
    largest_untested_side: int = 30
    """Running this short a side of a branch is cheaper than testing whether any lane takes it."""
    most_wide_carries: int = 3
    """More variables of an inner loop would not fit the registers, in packets of four vectors."""
    fewest_packets_to_overlap: int = 8
    """In a hot loop of fewer, a last packet that repeats steps would be too much of the work."""
    most_peeled_steps: int = 32
    """So many steps at the ends of a row may run in turn, to spare the rest their tests."""

    # Matrix products.
    tile_rows: int = 6
    tile_area: int = 12
    """Of a tile where each lane has a product of its own."""
    fewest_tiled_columns: int = 8
    most_unpacked_tiles: int = 2
    """So few tiles read their right factor where it is, if its rows lie in order."""
    long_side: int = 1024
    """A side of this length or more is cut into blocks of `product_block`."""
    product_block: int = 256
    fewest_deferred_products: int = 16
    """A loop of this many steps adds up their outer products afterwards, as one matrix product."""
    worth_deferring: int = 3
    """But only those that are this many times as large as their factors."""
    worth_library: int = 2**29
    """In multiplications. Larger products go to BLAS or cuBLAS."""
    worth_library_in_loop: int = 2**29
    narrowest_for_library: int = 32
    longest_library_call: int = 2**32
    """In multiplications. Ctrl-C is seen only between calls."""
    library_depth: int = 768
    """A longer call is cut along its inner side, at multiples of this, as BLAS itself cuts it."""

    # Emitting.
    long_run: int = 2**23
    """A loop that may run more statements than this polls for interrupts."""
    poll_interval: int = 2**21
    longest_basic_block: int = 400
    """In instructions. LLVM's time grows with the square of a basic block."""
    longest_outermost_block: int = 100
    """The same outside loops, where ending a block costs the running code nothing."""
    most_assigned_together: int = 8
    most_loops_in_a_block: int = 48
    """More become functions, as LLVM's time grows with the square of their number too."""
    largest_stack_arena: int = 16384
    """In bytes."""
    most_stack_buffers: int = 256


CPU = Machine()
GRID = Grid()
GPU = Machine(
    grid=GRID,
    has_lanes=False,
    has_math_library=False,
    predicts_branches=False,
    recomputes_generated_rows=True,
    worth_precomputing=NEVER,
    worth_storing=48,
    worth_storing_output=48,
    worth_writing_aside=NEVER,
    fuses_large_writes=True,
    largest_stored_halves=0,
    longest_fused_reduction=SMALL,
    widest_nested_row=SMALL,
    journal_work=256,  # One thread restores the elements, while all of them share a copy.
    fewest_steps_for_layout=NEVER,
    largest_in_last_cache=NEVER,
    worth_threads=NEVER,
    steps_keeping_awake=NEVER,
    worth_sharing_scatter=NEVER,
    fewest_deferred_products=NEVER,
    worth_library=2**21,
    worth_library_in_loop=2**24,  # A loop that calls cuBLAS is no longer one launch.
    narrowest_for_library=4,
    longest_library_call=NEVER,
    longest_basic_block=NEVER,  # Ending one takes a trip to memory.
    longest_outermost_block=NEVER,
    most_assigned_together=NEVER,
    most_loops_in_a_block=NEVER,
)
