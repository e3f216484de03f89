"""Runs cases in a child process, which a crash or a hang ends without ending the campaign."""

import faulthandler
import gc
import multiprocessing
import signal
import sys
import time
import traceback
from typing import NamedTuple

from support import forking

from fuzzing.cases import Case
from fuzzing.judging import DisagreementError

_CASES_PER_CHILD = 2000
_SOUND = ("agreed", "unstable", "refused")


class Outcome(NamedTuple):
    seed: int
    comparison: str
    verdict: str
    """One of `_SOUND`, or for a fault "disagreed", "crashed", "hung" or an exception's name."""
    seconds: float = 0.0
    detail: str = ""
    case: str = ""

    @property
    def is_fault(self):
        return self.verdict not in _SOUND


def _serve(connection, family):
    faulthandler.enable(sys.__stderr__)
    gc.freeze()
    while True:
        seed, comparison, source = connection.recv()
        began = time.process_time()
        try:
            case = family(seed, comparison, source)
            connection.send((case.comparison.__name__, str(case)))
            verdict, detail = case.run()
        except DisagreementError as error:
            verdict, detail = "disagreed", str(error)
        except Exception as error:
            verdict, detail = type(error).__name__, traceback.format_exc(-4)
        connection.send((verdict, time.process_time() - began, detail))


class Runner:
    def __init__(self, comparison=None, patience=120.0, family=Case):
        """`family` is the class of the cases."""
        self.comparison, self.patience, self.family = comparison, patience, family
        self._child, self._served = None, 0

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._stop()

    def _start(self):
        self._connection, theirs = multiprocessing.Pipe()
        context = forking()
        self._child = context.Process(target=_serve, args=(theirs, self.family), daemon=True)
        self._child.start()
        theirs.close()

    def _stop(self):
        if self._child:
            self._child.kill()
            self._child.join()
        self._child, self._served = None, 0

    def run(self, seed, source=None):
        if self._served >= _CASES_PER_CHILD:
            self._stop()
        if not self._child:
            self._start()
        self._served += 1
        self._connection.send((seed, self.comparison, source))
        comparison, case, verdict, detail = "generation", "", "hung", ""
        try:
            while self._connection.poll(self.patience + 1):
                match self._connection.recv():
                    case (comparison, case):
                        pass
                    case report:
                        return Outcome(seed, comparison, *report, case)
        except EOFError:
            self._child.join()
            code = self._child.exitcode
            verdict, detail = "crashed", signal.strsignal(-code) if code < 0 else f"exit {code}"
        self._stop()
        return Outcome(seed, comparison, verdict, 0.0, detail, case)

    def shrunk(self, fault):
        """The same fault, in a program without the statements and results that it does not need."""
        place = 0
        while fault.case and (source := self.family.without(fault.case, place)):
            outcome = self.run(fault.seed, source)
            if _symptom(outcome) == _symptom(fault):
                fault = outcome
            else:
                place += 1
        return fault


def _symptom(outcome):
    cause = outcome.detail.partition(":")[0] if outcome.verdict == "disagreed" else ""
    return outcome.verdict, cause
