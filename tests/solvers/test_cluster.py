"""`expectation` on a real cluster of processes."""

import os
import signal
import threading
import time

import numpy as np
import pytest
from support import assert_same_bits

import tangens as tg
import tangens.numpy as tnp
from tangens.random import Normal, Philox4x32

distributed = pytest.importorskip("distributed")
RNG, PATHS = Philox4x32(3), 100_003

# Workers cannot import this module, so what they run is defined inside functions.


def model():
    def payoff(rng, scale):
        z = rng.draw(Normal(0.0, scale), 2)[0]
        return {
            "call": tnp.maximum(tnp.exp(z) - 1, 0),
            "single": z[0].astype(np.float32),
            "wave": tnp.exp(1j * z[1]),
        }

    return payoff


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as workers,
        distributed.Client(workers) as client,
    ):
        yield client


def test_the_bits_are_those_of_one_machine(client, capsys):
    found = tg.expectation(model(), RNG, PATHS, 0.5, client=client, progress=True)
    assert_same_bits(found, tg.expectation(model(), RNG, PATHS, 0.5))
    assert "100%" in capsys.readouterr().err


def test_blocks_of_several_chunks_and_any_number_of_tasks(client, monkeypatch):
    def payoff(rng):
        return rng.at(Normal(1.0), 0)

    paths = 4096 * 4096 + 5
    expected = tg.expectation(payoff, RNG, paths)
    assert abs(expected.mean - 1) < 4 * expected.stderr
    assert expected.stderr == pytest.approx(paths**-0.5, rel=1e-3)
    monkeypatch.setattr("tangens.solvers.expectation.cluster._FEWEST_TASKS", 1)
    assert_same_bits(tg.expectation(payoff, RNG, paths, client=client), expected)


def test_the_gradient_of_a_loop_that_the_client_has_traced_before(client):
    def walk(rng, scale):
        return tg.fori_loop(0, 5, lambda i, x: x * rng.at(Normal(1.0, scale), i), 1.0)

    job = tg.grad(walk, 1), RNG, 10, 0.5
    expected = tg.expectation(*job)
    assert_same_bits(tg.expectation(*job, client=client), expected)


def test_errors_reach_the_client(client):
    with pytest.raises(IndexError, match="index 3 is out of bounds"):
        tg.expectation(
            lambda rng, table: table[2 + (rng.at(Normal(), 0) > 3)],
            RNG,
            PATHS,
            np.ones(3),
            client=client,
        )


def test_workers_use_the_clients_floats_and_refuse_another_program(client):
    home = os.getpid()
    found = tg.expectation(lambda rng: 1.0 + (os.getpid() != home), RNG, 10, client=client)
    assert found.mean == 1
    with pytest.raises(RuntimeError, match="another program"):
        tg.expectation(
            lambda rng: rng.at(Normal(), 0) ** (2 if os.getpid() == home else 3),
            RNG,
            10,
            client=client,
        )


def test_misuse(client):
    lock = threading.Lock()
    with pytest.raises(TypeError, match="cannot be sent"):
        tg.expectation(lambda rng: float(lock.locked()), RNG, 10, client=client)
    with pytest.raises(TypeError, match="Transform the payoff"):
        tg.grad(lambda s: tg.expectation(model(), RNG, 10, s, client=client).mean)(1.0)
    with pytest.raises(TypeError, match=r"distributed\.Client"):
        tg.expectation(model(), RNG, 10, 1.0, client=client.cluster)


def test_a_worker_is_killed_midway(client, tmp_path):
    victim, fatal = min(client.run(os.getpid).values()), tmp_path / "fatal"

    class Killer(distributed.WorkerPlugin):
        """The victim dies as it ends its third task. The other worker waits for that."""

        finished = 0

        def transition(self, key, start, finish, **_):
            if finish != "memory" or not key.startswith("_run"):
                return
            self.finished += 1
            if os.getpid() == victim and self.finished == 3:
                fatal.touch()
                os.kill(victim, signal.SIGKILL)

    def payoff(rng, scale, payoff=model()):  # noqa: B008
        while os.getpid() not in (home, victim) and not fatal.exists():
            time.sleep(0.01)
        return payoff(rng, scale)

    home = os.getpid()
    client.register_plugin(Killer())
    found = tg.expectation(payoff, RNG, PATHS, 0.5, client=client)
    assert fatal.exists()
    assert_same_bits(found, tg.expectation(model(), RNG, PATHS, 0.5))
