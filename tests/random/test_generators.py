import pickle

import numpy as np
import pytest
from scipy import stats
from support import assert_same, assert_same_bits

import tangens as tg
import tangens.numpy as tnp
from tangens.random import (
    Bits,
    ChaCha,
    Gamma,
    Integers,
    Normal,
    Philox2x32,
    Philox2x64,
    Philox4x32,
    Philox4x64,
    Poisson,
    Stateful,
    Threefry2x32,
    Threefry2x64,
    Threefry4x32,
    Threefry4x64,
    Uniform,
)  # fmt: skip

# Counter, key and result: the answers published with Random123, and that of RFC 8439, 2.3.2.
KNOWN = {
    Philox2x32: "243f6a88 85a308d3 | 13198a2e | dd7ce038 f62a4c12",
    Philox4x32: "243f6a88 85a308d3 13198a2e 03707344 | a4093822 299f31d0 | d16cfe09 94fdcceb 5001e420 24126ea1",
    Philox2x64: "243f6a8885a308d3 13198a2e03707344 | a4093822299f31d0 | 0a5e742c2997341c b0f883d38000de5d",
    Philox4x64: "243f6a8885a308d3 13198a2e03707344 a4093822299f31d0 082efa98ec4e6c89 | 452821e638d01377 be5466cf34e90c6c | a528f45403e61d95 38c72dbd566e9788 a5a1610e72fd18b5 57bd43b5e52b7fe6",
    Threefry2x32: "243f6a88 85a308d3 | 13198a2e 03707344 | c4923a9c 483df7a0",
    Threefry4x32: "243f6a88 85a308d3 13198a2e 03707344 | a4093822 299f31d0 082efa98 ec4e6c89 | 59cd1dbb b8879579 86b5d00c ac8b6d84",
    Threefry2x64: "243f6a8885a308d3 13198a2e03707344 | a4093822299f31d0 082efa98ec4e6c89 | 263c7d30bb0f0af1 56be8361d3311526",
    Threefry4x64: "243f6a8885a308d3 13198a2e03707344 a4093822299f31d0 082efa98ec4e6c89 | 452821e638d01377 be5466cf34e90c6c be5466cf34e90c6c c0ac29b7c97c50dd | a7e8fde591651bd9 baafd0c30138319b 84a5c1a729e685b9 901d406ccebc1ba4",
    ChaCha: "1 09000000 4a000000 0 | 03020100 07060504 0b0a0908 0f0e0d0c 13121110 17161514 1b1a1918 1f1e1d1c | e4e7f110 15593bd1 1fdd0f50 c47120a3 c7f4d1c7 0368c033 9aaa2204 4e6cd4c3 466482d2 09aa9f07 05d7c214 a2028bd9 d19c12b5 b94e16de e883d0cb 4e3c50a2",
}
kinds = pytest.mark.parametrize("kind", KNOWN)


def known(kind):
    return [[int(word, 16) for word in part.split()] for part in KNOWN[kind].split("|")]


@kinds
def test_known_answers(kind):
    counter, key, expected = known(kind)
    assert kind.block(counter, key).tolist() == expected
    word = kind(0).key.dtype
    assert tg.jit(kind.block)(np.array(counter, word), np.array(key, word)).tolist() == expected


@pytest.mark.parametrize(("rounds", "start"), [(8, "3e00ef2f895f40d6"), (12, "9bf49a6a0755f953")])
def test_chacha_with_fewer_rounds(rounds, start):
    assert ChaCha.block([0] * 4, [0] * 8, rounds=rounds).tobytes()[:8].hex() == start


def test_numpys_philox_has_the_same_stream():
    rng = Philox4x64(5)
    theirs = np.random.Philox(key=rng.key, counter=2**256 - 1)  # It counts before each block.
    assert_same(rng.draw(Bits(), 50)[0], theirs.random_raw(50))


def block_at(kind, number, key):
    """The documented counter: the number in the first 64 bits, and then zeros."""
    words = np.array([number], np.uint64).view(key.dtype).tolist()
    return kind.block(words + [0] * (len(known(kind)[0]) - len(words)), key)


def subkey(kind, key, purpose, *numbers):
    for number in numbers:
        key = block_at(kind, purpose * 2**60 + number, key)[: len(key)]
    return key


@kinds
def test_the_stream_is_as_documented(kind):
    rng = kind(2**70 + 2**33 + 7)
    assert_same(rng.key, subkey(kind, 0 * rng.key, 1, 7, 2, 64))
    words = np.concatenate([block_at(kind, number, rng.key) for number in range(40)]).view(
        np.uint32
    )
    for count in (1, 3, 4, 37):
        for skipped in (0, 1, 7):
            moved = kind(2**70 + 2**33 + 7, position=skipped)
            assert_same(moved.draw(Bits(np.uint32), count)[0], words[skipped:][:count])
            wide, following = moved.draw(Bits(), count - 1)
            start = skipped + skipped % 2
            assert_same(wide, words[start:].view(np.uint64)[: count - 1])
            assert following.position == (start + 2 * (count - 1) if count > 1 else skipped)
    assert_same(moved.split(3)[2].key, subkey(kind, rng.key, 2, 7, 2))
    assert_same(moved.derive(2**32 + 5).key, subkey(kind, rng.key, 3, 5, 1))
    # SHA-256 of "abc" starts with the bytes ba7816bf 8f01cfea 414140de 5dae2223.
    named = subkey(kind, rng.key, 4, 0xBF1678BA, 0xEACF018F, 0xDE404141, 0x2322AE5D)
    assert_same(rng.derive("abc").key, named)


def test_variates_are_the_documented_functions_of_the_stream():
    rng = Philox4x32(123456)
    bits, narrow = rng.draw(Bits(), 9)[0], rng.draw(Bits(np.uint32), 9)[0]
    assert_same_bits(rng.draw(Uniform(), 9)[0], (bits >> 12) * 2.0**-52)
    assert_same_bits(
        rng.draw(Uniform(dtype=np.float32), 9)[0], np.float32((narrow >> 9) * 2.0**-23)
    )
    assert_same(rng.draw(Normal(), 9)[0], stats.norm.ppf(((bits >> 12) + 0.5) * 2.0**-52), 1e-14)


def test_a_generator_is_a_value():
    rng = Philox4x32(1)
    _, moved = rng.draw(Normal(), 3)
    assert rng == Philox4x32(1) == Philox4x32(np.uint8(1)) == tg.jit(Philox4x32)(1)
    assert rng not in (moved, Philox4x32(2), Philox4x32(1, rounds=7), Threefry2x32(1), 1)
    assert len({rng, Philox4x32(1), moved}) == 2
    for value in (moved, ChaCha(3, rounds=8), moved.split(4)):
        assert pickle.loads(pickle.dumps(value)) == value
    assert (
        repr(moved) == f"Philox4x32(key={rng.key[0]:08x} {rng.key[1]:08x}, position=6, rounds=10)"
    )
    sequence = np.random.SeedSequence(9)
    assert_same(Threefry4x64(sequence).key, sequence.generate_state(4, np.uint64))


def test_split_and_derive():
    rng = Philox4x32(0)
    first, second = rng.split()
    children = rng.split(100)
    assert (first, second, len(children)) == (children[0], children[1], 100)
    assert list(children[2:4]) == [children[2], children[-97]]
    moved = rng.draw(Uniform())[1]
    assert (
        len({rng, *children, *moved.split(100), *map(rng.derive, [0, 1, "0", "", "noise"])}) == 206
    )
    assert moved.derive("noise") == rng.derive("noise")
    assert list(tg.vmap(rng.derive)(np.arange(3))) == [rng.derive(k) for k in range(3)]
    assert tg.jit(lambda rng, i: rng.split(9)[i].derive("a"))(rng, 4) == children[4].derive("a")
    assert_same_bits(
        tg.vmap(lambda child: child.at(Normal(), 0))(children)[7], children[7].at(Normal(), 0)
    )


@kinds
def test_split_streams_are_uncorrelated(kind):
    rng = kind(11)
    draws = tg.vmap(lambda child: child.draw(Normal(), 2000)[0])(rng.split(60))
    others = [x.draw(Normal(), 2000)[0] for x in (rng, rng.derive(0), kind(12))]
    correlations = np.corrcoef(np.vstack([draws, *others]))[np.triu_indices(63, 1)] * np.sqrt(2000)
    assert np.abs(correlations).max() < 4.8
    assert stats.kstest(correlations, "norm").pvalue > 1e-3


def test_new_seeds_and_positions_compile_nothing(monkeypatch):
    def results(rng):
        in_loop = tg.fori_loop(0, 3, lambda i, total: total + rng.at(Normal(), i), 0.0)
        return (
            compiled(rng),
            tg.jit(lambda: rng.draw(Normal(), 3)[0])(),
            rng.draw(Normal(), 3)[0],
            in_loop,
        )

    compiled = tg.jit(lambda rng: rng.draw(Normal(), 3)[0])
    results(Philox4x32(1))
    monkeypatch.setattr("tangens.compiler.pipeline.load", None)
    passed, closed_over, plain, total = results(Philox4x32(2, position=5))
    assert_same_bits((passed, closed_over), (plain, plain))
    assert total == plain.sum()


@pytest.mark.parametrize("run", [lambda f: f, tg.jit])
def test_an_exhausted_stream_raises(run):
    rng = Philox4x32(0, position=2**60 - 4)
    last, spent = run(lambda rng: rng.draw(Normal(), 2))(rng)
    assert last[1] == Philox4x32(0).at(Normal(), 2**59 - 1)
    for function in (
        lambda r: r.draw(Normal(), 3),
        lambda r: r.at(Normal(), 2),
        lambda r: r.at(Normal(), 2**63 - 1),
    ):
        with pytest.raises(OverflowError, match=r"run out \(test_generators\.py"):
            run(function)(rng)
    assert spent.draw(Normal(), 0)[1] == spent
    assert np.isfinite(spent.split(1)[0].at(Normal(), 0))


def test_stateful():
    rng = Philox4x32(3)
    stateful, out = Stateful(rng), np.empty(2)
    first = stateful.draw(Normal())
    stateful.fill(out, Normal())
    slope = tg.grad(lambda scale: stateful.draw(Normal(0, scale)))(1.0)
    assert [first, *out, slope] == rng.draw(Normal(), 4)[0].tolist()
    assert stateful.split(1) != stateful.split(1)
    assert pickle.loads(pickle.dumps(stateful)).draw(Normal()) == stateful.draw(Normal())
    assert tg.jit(lambda rng: Stateful(rng).draw(Normal()))(rng) == first
    for transform in (
        tg.jit,
        tg.vmap,
        lambda f: lambda x: tg.fori_loop(0, 2, lambda _, y: f(y), x),
    ):
        with pytest.raises(RuntimeError, match="would repeat"):
            transform(lambda x: x + stateful.draw(Normal()))(np.ones(2))


def mapped(function, count=30_000):
    return tg.jit(tg.vmap(lambda rng: function(rng)[0]))(Philox4x32(4).split(count))


def assert_frequencies(outcomes, expected):
    found, counts = np.unique(outcomes, axis=0, return_counts=True)
    assert list(map(tuple, found.reshape(len(found), -1).tolist())) == sorted(expected)
    assert (
        stats.chisquare(counts, [len(outcomes) * expected[key] for key in sorted(expected)]).pvalue
        > 1e-3
    )


def test_permutation_and_choice_are_fair():
    orders = [(a, b, 3 - a - b) for a in range(3) for b in range(3) if a != b]
    assert_frequencies(mapped(lambda rng: rng.permutation(3)), dict.fromkeys(orders, 1 / 6))
    w = np.array([0.5, 0, 0.3, 0.15, 0.05])
    pairs = [(a, b) for a in (0, 2, 3, 4) for b in (0, 2, 3, 4)]
    assert_frequencies(
        mapped(lambda rng: rng.choice(5, 2, weights=8 * w)), {(a, b): w[a] * w[b] for a, b in pairs}
    )
    distinct = {(a, b): w[a] * w[b] / (1 - w[a]) for a, b in pairs if a != b}
    assert_frequencies(mapped(lambda rng: rng.choice(5, 2, weights=w, replace=False)), distinct)
    assert_frequencies(mapped(lambda rng: rng.choice(np.array([7, 9]))), {(7,): 0.5, (9,): 0.5})


def test_choice_of_rows_strings_and_many_items():
    rng, count = Philox4x32(0), 100_000
    order, _ = rng.choice(count, count, weights=np.linspace(1, 2, count), replace=False)
    assert_same(np.sort(order), np.arange(count))
    rows = np.arange(10).reshape(5, 2)
    assert_same(rng.permutation(rows)[0], rows[rng.permutation(5)[0]])
    assert sorted(rng.permutation(["a", "bb", "c"])[0]) == ["a", "bb", "c"]
    assert rng.permutation(0)[1] == rng


def test_chosen_items_have_a_derivative_and_weights_none():
    def total(items, weights):
        return Philox4x32(0).choice(items, 50, weights=weights)[0].sum()

    counts = np.bincount(Philox4x32(0).choice(3, 50, weights=np.ones(3))[0])
    assert_same(tg.grad(total, (0, 1))(np.arange(3.0), np.ones(3)), (1.0 * counts, np.zeros(3)))


@pytest.mark.parametrize("run", [lambda f: f, tg.jit])
def test_fill_overwrites(run):
    def sample_sum(rng, destination, scale):
        rng.fill(destination, Normal())
        return scale * destination.sum()

    rng, values = Philox4x32(123456), np.ones(16)
    gradient = run(tg.grad(sample_sum, argnums=(1, 2)))(rng, values, 2.0)
    assert_same_bits(values, rng.draw(Normal(), 16)[0])
    assert_same(gradient, (np.zeros(16), values.sum()))


@pytest.mark.parametrize("run", [lambda f: f, tg.jit])
def test_a_generator_is_a_constant_to_derivatives(run):
    def loss(model):
        def step(_, state):
            x, rng = state[1].draw(Normal(model["mean"], 2.0), 1000)
            return state[0] + tnp.sum(x), rng

        return tg.fori_loop(0, 3, step, (0.0, model["rng"]))[0]

    model = {"mean": 0.5, "rng": Philox4x32(0)}
    assert run(tg.grad(loss))(model) == {"mean": 3000, "rng": model["rng"]}
    assert run(lambda m: tg.jvp(loss, (m,), ({"mean": 1.0, "rng": None},))[1])(model) == 3000


RNG = Philox4x32(0)
# fmt: off
MISTAKES = [
    (lambda: Philox4x32(-1), ValueError, "seed is -1"),
    (lambda: Philox4x32(1.5), TypeError, "must be an integer"),
    (lambda: Philox4x32(None), TypeError, "must be an integer"),
    (lambda: ChaCha(0, rounds=7), ValueError, "multiple of 2"),
    (lambda: Philox4x32.block([0], [0, 0]), ValueError, "Pass 4 and 2"),
    (lambda: RNG.draw(Normal), TypeError, "needs a distribution"),
    (lambda: RNG.draw(Normal(), -1), ValueError, "negative"),
    (lambda: RNG.draw(Normal(np.zeros(3)), ()), ValueError, "parameters of shape"),
    (lambda: RNG.at(Normal(), -1), IndexError, "no draw -1"),
    (lambda: RNG.at(Normal(), 1.0), TypeError, "must be an integer"),
    (lambda: RNG.fill(np.zeros(3, int), Gamma(1.0)), TypeError, "cannot be stored"),
    (lambda: RNG.fill(Normal(), np.zeros(3)), TypeError, "array first"),
    (lambda: RNG.split(3).draw(Normal()), TypeError, "tg.vmap"),
    (lambda: RNG[0], TypeError, "single generator"),
    (lambda: RNG.choice(3, 4, replace=False), ValueError, "4 of 3"),
    (lambda: RNG.choice(0), ValueError, "1 of 0"),
    (lambda: RNG.choice(3, weights=[1, 2]), ValueError, "one weight for each"),
    (lambda: RNG.choice(2, weights=[1, -2]), ValueError, "weights of 0 or more"),
    (lambda: RNG.choice(3, 2, weights=[1, 0, 0], replace=False), ValueError, "too few weights"),
]
# fmt: on


@pytest.mark.parametrize(("mistake", "kind", "pattern"), MISTAKES)
def test_mistakes(mistake, kind, pattern):
    with pytest.raises(kind, match=pattern) as caught:
        mistake()
    assert f"test_generators.py:{mistake.__code__.co_firstlineno})" in str(caught.value)


def test_rejection_samplers_read_the_documented_side_stream():
    rng = Philox4x32(5)

    def attempts(position):
        key = subkey(Philox4x32, rng.key, 5, position)
        for number in range(99):
            yield ((block_at(Philox4x32, number, key).view(np.uint64) >> 12) + 0.5) * 2.0**-52

    def gamma(position, d=1.2 - 1 / 3):
        for u, v in attempts(position):
            z = stats.norm.ppf(u)
            cube = (1 + z / np.sqrt(9 * d)) ** 3
            if cube > 0 and np.log(v) < z * z / 2 + d - d * cube + d * np.log(cube):
                return d * cube
        raise AssertionError

    def poisson(position, rate=30.0):
        b = 0.931 + 2.53 * rate**0.5
        a = -0.059 + 0.02483 * b
        for u, v in attempts(position):
            margin = 0.5 - abs(u - 0.5)
            k = np.floor((2 * a / margin + b) * (u - 0.5) + rate + 0.43)
            if v * (1.1239 + 1.1328 / (b - 3.4)) / (a / margin**2 + b) <= stats.poisson.pmf(
                k, rate
            ):
                return int(k)
        raise AssertionError

    positions = range(0, 200, 2)
    assert_same(rng.draw(Gamma(1.2), 100)[0], np.array([*map(gamma, positions)]))
    assert_same(rng.draw(Poisson(30.0), 100)[0], np.array([*map(poisson, positions)]))


def test_integers_and_shuffles_read_the_stream_as_documented():
    rng, order = Philox4x32(5), list(range(9))
    fractions = [high << 64 | low for high, low in rng.draw(Bits(), (9, 2))[0].tolist()]
    assert rng.draw(Integers(-5, 2**62), 9)[0].tolist() == [
        -5 + (x * (2**62 + 5) >> 128) for x in fractions
    ]
    for i, fraction in enumerate(fractions):
        j = i + (fraction * (9 - i) >> 128)
        order[i], order[j] = order[j], order[i]
    assert rng.permutation(9)[0].tolist() == order


SAVED = "80049518010000000000008c1874616e67656e732e72616e646f6d2e67656e657261746f72948c07726573746f72659493942868008c0a5068696c6f78347833329493944b0a8c166e756d70792e5f636f72652e6d756c74696172726179948c0c5f7265636f6e7374727563749493948c056e756d7079948c076e6461727261799493944b0085944301629487945294284b014b02859468088c0564747970659493948c02753494898887945294284b038c013c944e4e4e4affffffff4affffffff4b00749462894308cc28158bb0f78eea947494626807680a4b008594680c87945294284b014b01859468118c02693894898887945294284b0368154e4e4e4affffffff4affffffff4b00749462894308060000000000000094749462749452942e"


def test_a_saved_generator_still_loads():
    assert pickle.loads(bytes.fromhex(SAVED)) == Philox4x32(123456, position=6)


def test_a_few_of_very_many_items():
    rng = Philox4x32(0)
    assert_same(rng.choice(2000, 200, replace=False)[0], rng.permutation(2000)[0][:200])
    assert len(set(rng.choice(10**15, 1000, replace=False)[0])) == 1000


def test_a_gradient_step_keeps_the_generator_and_jacobians_skip_it():
    def loss(model):
        return model["rng"].at(Normal(model["mean"], 0), 0) ** 2

    model = {"mean": 1.0, "rng": Philox4x32(0)}
    stepped = tg.tree_map(lambda x, slope: x - 0.25 * slope, model, tg.grad(loss)(model))
    assert stepped == {"mean": 0.5, "rng": model["rng"]}
    assert tg.hessian(loss)(model) == {"mean": {"mean": 2, "rng": None}, "rng": None}
    stateful = Stateful(model["rng"])
    with pytest.raises(RuntimeError, match="would repeat"):
        tg.jit(lambda: stateful.rng.draw(Normal())[0])()
