"""How matrix products and triangular solves are cut into tiles that fit the registers."""

import math

from tangens.compiler.kernel.ir import LONGEST_RECORD, Mode
from tangens.compiler.schedule.loops import nest
from tangens.compiler.schedule.plans import (
    Accesses,
    ColumnTiles,
    FlatGrid,
    Nest,
    Operand,
    Site,
    Tiles,
)
from tangens.core.graph import Node
from tangens.core.machine import Machine
from tangens.core.types import FLOAT32, SMALL, Type


def suits_library(a: Type, b: Type, machine: Machine, in_loop: bool) -> bool:
    """Whether a product goes to BLAS or cuBLAS. Below that, the generated loops are as fast."""
    sides = *a.shape[-2:], b.shape[-1]
    # One launch of cuBLAS does a whole batch, while BLAS is called for each matrix.
    work = a.size * sides[-1] if machine.grid else math.prod(sides)
    fits = min(sides) >= machine.narrowest_for_library and max(sides) < 2**31
    least = machine.worth_library_in_loop if in_loop else machine.worth_library
    is_fused = sides[1] <= machine.longest_fused_reduction
    return a.dtype.kind == "f" and work >= least and fits and not is_fused


def suits_column_tiles(product: Node, machine: Machine) -> bool:
    (*_, rows, columns), inner = product.type.shape, product.inputs[0].type.shape[-1]
    is_wide = rows >= machine.tile_rows and columns >= machine.fewest_tiled_columns and inner > 0
    is_long = min(rows, columns) > LONGEST_RECORD and rows * inner >= machine.long_side
    return bool(is_wide or is_long)


def packs_once(product: Node, machine: Machine) -> bool:
    """Whether a product's tiles need each element of its right factor to be computed just once."""
    is_tiled = machine.has_lanes and suits_column_tiles(product, machine)
    return is_tiled and _is_one_band(product, machine)


def _is_one_band(product: Node, machine: Machine) -> bool:
    return bool(product.type.shape[-2] < machine.long_side)


def product(
    site: Site, node: Node, right: Operand, accesses: Accesses
) -> ColumnTiles | Tiles | None:
    """None means that it is computed as a reduction of elementwise products."""
    machine, (*batch, rows, columns) = site.machine, node.type.shape
    inner = node.inputs[0].type.shape[-1]
    if not machine.has_lanes:
        return None
    # One running total in float32 would drift over a long inner side.
    drifts = node.type.dtype == FLOAT32 and inner >= machine.long_side
    if site.in_lanes:  # Each lane has a product of its own.
        if drifts or min(rows * columns, inner**2) <= SMALL:
            return None
        height = _tile_side(rows, machine.short_axis if columns > 1 else machine.tile_area)
        return Tiles(height, _tile_side(columns, machine.tile_area // height))
    if not suits_column_tiles(node, machine):
        return None
    height, block = _tile_side(rows, machine.tile_rows), machine.product_block
    tiles = -(-rows // height)
    is_narrow = inner >= 2 * block and min(rows, columns) <= block // 2
    depth = block if drifts or is_narrow else inner
    band = tiles if _is_one_band(node, machine) else block // height
    shape = -(-inner // depth), *batch, -(-tiles // band), columns
    loops = nest(site, shape, band * height * depth / 2, lanes=len(shape) - 1)
    is_cheap = band <= machine.most_unpacked_tiles and right.cost <= 1
    packs = not (is_cheap and set(accesses.strides[-1]) <= {0, 1})
    return ColumnTiles(height, band, depth, loops, packs)


def suits_two_tries(site: Site, node: Node) -> bool:
    """Whether an absorbing product without tiles is first tried as a plain one."""
    return site.has_free_lanes and bool(node.inputs[0].type.shape[-1] > SMALL)


def triangle(site: Site, rows: int) -> Tiles:
    """For forward substitution and Cholesky's factorization."""
    mode = Mode.SERIAL if site.in_lanes else Mode.LANES
    return Tiles(_tile_side(rows, site.machine.tile_rows), 1, mode)


def solved_columns(site: Site, rows: int, columns: int) -> Nest | FlatGrid:
    """Forward substitution gives each lane one column of the right-hand side."""
    return nest(site, (columns,), rows * rows / 4, lanes=0)


def _tile_side(length: int, most: int) -> int:
    """The side that wastes least past the end. Each tile also costs about half a row."""
    return min(range(most, 0, -1), key=lambda n: -(-length // n) * (n + 0.5))
