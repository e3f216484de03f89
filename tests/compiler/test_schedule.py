"""The scheduler's plans, as `inspect` prints them and as functions of the machine."""

from dataclasses import replace

import numpy as np
import pytest

import tangens as tg
import tangens.numpy as tnp
from tangens.compiler.lowering.program import schedule_of
from tangens.compiler.schedule.plans import Packets
from tangens.core.machine import CPU, GPU, NEVER


def ratio(w, x):
    e = tnp.exp(x @ w)
    return tnp.prod(e * 2) / tnp.max(e)


@pytest.fixture(scope="module")
def program():
    return tg.jit(ratio).inspect(np.ones((50, 40)), np.ones((20_000, 50)))


def comment(schedule, operation):
    (line,) = (x for x in str(schedule).splitlines() if f"= {operation}(" in x)
    return line.partition("#")[2]


def test_it_prints_what_is_stored_fused_tiled_vectorized_and_threaded(program):
    schedule = program.schedule
    assert "tiles of" in comment(schedule, "matmul")
    assert "stored" in comment(schedule, "exp")
    assert "fused" in comment(schedule, "multiply")
    assert "chunks on threads across lanes" in comment(schedule, "prod")
    assert "packets of" in comment(schedule, "prod")


def test_the_description_of_the_machine_decides(program):
    assert "threads" not in str(schedule_of(program.graph, replace(CPU, worth_threads=NEVER)))
    on_gpu = str(schedule_of(program.graph, GPU))
    assert "on a grid" in on_gpu
    assert "lanes" not in on_gpu


def test_only_the_packets_depend_on_the_processor(program):
    def plans(vector_bytes):
        found = schedule_of(program.graph, replace(CPU, vector_bytes=vector_bytes)).plans
        return [x for own in found.values() for x in own if not isinstance(x, Packets)]

    assert plans(16) == plans(64)
