"""A seeded slice of the campaign on objects and change, and checks of its judge."""

import pytest

import tangens as tg
from fuzzing.campaign import Runner
from fuzzing.judging import DisagreementError
from fuzzing.objects import subjects
from fuzzing.objects.cases import ObjectCase
from tangens.core.errors import explain

SLICE = 12
PROGRAM = """\
# project/main.py
import numpy as np
p = [2.0, np.ones(2)]
def f(x, p):
    p[1][0] += 1
    return p[0] * np.sum(x)
def steps():
    yield p
    p[0] = 3.0
    yield p
    yield p
"""


@pytest.mark.parametrize("subject", subjects.SUBJECTS)
def test_a_slice_finds_nothing(subject):
    with Runner(subject, family=ObjectCase) as runner:
        outcomes = list(map(runner.run, range(SLICE)))
    faults = [f"seed {x.seed} {x.verdict}\n{x.case}\n{x.detail}" for x in outcomes if x.is_fault]
    assert not faults, "\n\n".join(faults)
    assert sum(x.verdict == "agreed" for x in outcomes) >= SLICE / 4, "nearly all were refused"


def stale(function):
    return lambda x, p: function(x, [2.0, p[1]])


def losing_writes(function):
    return lambda x, p: function(x, [p[0], p[1].copy()])


def never_cached(function, jit=tg.jit):
    return lambda x, p: jit(function)(x, p)


def refusing(function):
    def refuse(x, p):
        raise TypeError(explain("it cannot be done"))

    return refuse


def judged(subject):
    case = ObjectCase(0, subject, PROGRAM)
    case.stack, case.has_slopes, case.rows = ["jit"], False, ()
    return case.run()


@pytest.mark.parametrize(
    ("jit", "symptom"),
    [
        (stale, "result: call 2"),
        (losing_writes, "state: call 1"),
        (never_cached, "traced again"),
        (refusing, "a sound program was refused"),
    ],
)
def test_the_judge_sees_a_wrong_jit(jit, symptom, monkeypatch):
    assert judged(subjects.trees) == ("agreed", "")
    monkeypatch.setattr(tg, "jit", jit)
    with pytest.raises(DisagreementError, match=symptom):
        judged(subjects.trees)


def test_a_refusal_that_the_laws_allow_is_counted(monkeypatch):
    monkeypatch.setattr(tg, "jit", refusing)
    assert judged(subjects.writes_in)[0] == "refused"
