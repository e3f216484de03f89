"""The programs in `examples/` agree with answers that are found another way."""

import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy.integrate import quad, solve_ivp
from scipy.linalg import expm
from scipy.optimize import least_squares, minimize
from scipy.stats import halfcauchy, multivariate_normal, multivariate_t, norm
from support import builds_for_this_machine

import tangens as tg

ROOT = Path(__file__).parent.parent


def load(name):
    return runpy.run_path(str(ROOT / "examples" / f"{name}.py"))


@pytest.fixture
def run(capsys, monkeypatch, tmp_path):
    """Runs an example in an empty folder, and gives what it printed."""
    monkeypatch.chdir(tmp_path)

    def run(name, draws=False):
        load(name)["main"]()
        if draws:
            assert Path(f"{name}.png").read_bytes().startswith(b"\x89PNG")
        return capsys.readouterr().out

    return run


def printed_table(text):
    rows = (re.findall(r"-?\d+\.\d{4}", line) for line in text.splitlines())
    return np.array([row for row in rows if row], float).T


def test_the_ode_fit_agrees_with_scipy(capsys, tmp_path):
    example = load("fit_ode")
    example["main"](["--figure", str(tmp_path / "fit.png")])
    table = np.array(re.findall(r" ([\d.]+) +([\d.]+)\n", capsys.readouterr().out), float)
    assert (tmp_path / "fit.png").read_bytes().startswith(b"\x89PNG")

    def errors(p):
        def slope(_, u):
            return [u[0] * (p[0] - p[1] * u[1]), u[1] * (p[2] * u[0] - p[3])]

        path = solve_ivp(slope, (0, 20), p[4:], "DOP853", np.arange(21), rtol=1e-11, atol=1e-11)
        return np.log(example["PELTS"] / path.y.T).ravel()

    fit = least_squares(errors, [0.55, 0.028, 0.024, 0.8, 34, 6], x_scale="jac", diff_step=1e-6)
    noise = np.sqrt(np.mean(fit.fun**2))
    np.testing.assert_allclose(table[:, 0], [*fit.x, noise], rtol=1e-4, atol=1e-4)
    # SciPy's Jacobian gives the Gauss-Newton approximation to the Hessian.
    approximate = noise * np.sqrt(np.diag(np.linalg.inv(fit.jac.T @ fit.jac)))
    np.testing.assert_allclose(table[:, 1], [*approximate, noise / np.sqrt(84)], rtol=0.15)


@pytest.mark.slow
def test_the_predator_prey_posterior_agrees_with_importance_sampling(run):
    printed = run("predator_prey_posterior", draws=True)
    table = np.array([line.split()[1:3] for line in printed.splitlines()[2:10]], float)
    assert "Warning" not in printed
    pelts = np.log(load("predator_prey_posterior")["PELTS"])

    def log_density(logs):
        """Of the parameters' logarithms, by Runge and Kutta's classical method."""
        (a, b, c, d), u, h, total = np.exp(logs[:4]), logs[4:6], 0.25, 0
        slope = lambda u: np.array([a - b * np.exp(u[1]), c * np.exp(u[0]) - d])
        for counts in pelts:
            total += norm.logpdf(counts, u.T, np.exp(logs[6:].T)).sum(-1)
            for _ in range(4):
                k2 = slope(u + h / 2 * (k1 := slope(u)))
                k4 = slope(u + h * (k3 := slope(u + h / 2 * k2)))
                u = u + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
        medians = np.log([1, 0.05, 0.05, 1, 10, 10, 0.4, 0.4])
        return total + norm.logpdf(logs.T, medians, [0.5, 1, 1, 0.5, 1, 1, 1, 1]).sum(-1)

    centre, steps = np.log(table[:, 0]), 1e-3 * np.eye(8)
    corner = lambda i, j: (
        i * j * log_density((centre + i * steps + j * steps[:, None]).reshape(64, 8).T)
    )
    hessian = (corner(1, 1) + corner(1, -1) + corner(-1, 1) + corner(-1, -1)).reshape(8, 8) / 4e-6
    proposal = multivariate_t(centre, np.linalg.inv(-hessian), df=10, seed=0)
    logs = proposal.rvs(20_000)
    weights = np.exp(log_density(logs.T) - proposal.logpdf(logs))
    deviations = np.diag(np.cov(np.exp(logs.T), aweights=weights)) ** 0.5
    assert np.all(abs(table[:, 0] - np.average(np.exp(logs), 0, weights)) < 0.1 * deviations)
    np.testing.assert_allclose(table[:, 1], deviations, rtol=0.1)


def test_the_ode_fit_reads_a_users_file_or_names_its_fault(tmp_path):
    pytest.importorskip("pandas")
    read, path = load("fit_ode")["read"], tmp_path / "counts.csv"
    rows = [f"{day};{day + 1}.5;{9 - day}" for day in (5, 0, 1, 2, 3, 4)]
    path.write_text(
        "\n".join(["\ufeffday;mites;thrips", *rows, "6;;3", ";;"]), "utf-8", newline="\r\n"
    )
    names, times, counts = read(path, ["day", "mites", "thrips"])
    assert names == ["day", "mites", "thrips"]
    np.testing.assert_array_equal(times, range(7))
    np.testing.assert_array_equal(counts.T, [[*(times[:6] + 1.5), np.nan], 9 - times])
    for row, message in [
        ("6;1,5;3", "'1,5' under 'mites'"),
        ("6;0;3", "must be positive"),
        ("6;1;3", "not in order"),
    ]:
        path.write_text("\n".join(["day;mites;thrips", *rows, row]))
        with pytest.raises(SystemExit, match=message):
            read(path)


def test_the_ode_fit_does_not_guess_what_a_point_or_a_comma_means(tmp_path):
    pytest.importorskip("pandas")
    read, path = load("fit_ode")["read"], tmp_path / "counts.csv"
    for row, decimal, expected in [
        ("{};3.000;400", None, "Row 1 .* '3.000' under 'hares'.\n.*thousands.*--decimal"),
        ("{};3,000;400", None, "Row 1 .* '3,000' under 'hares'.\n.*thousands.*--decimal"),
        ("{};3.5;400", ",", "'3.5' under 'hares'"),
        ("{};3.000;400", ",", [3000, 400]),
        ("{};3.000;400", ".", [3, 400]),
        ("{};1.234.567,5;0,25", ",", [1234567.5, 0.25]),
        ("{};3,000.5;4", ".", [3000.5, 4]),
        ("{};3.000;0.400", None, [3, 0.4]),
        ("{},3.000,4.125", None, [3, 4.125]),
    ]:
        headings = row[2].join(["year", "hares", "lynxes"])
        path.write_text("\n".join([headings, *map(row.format, range(1900, 1906))]))
        if isinstance(expected, str):
            with pytest.raises(SystemExit, match=expected):
                read(path, decimal=decimal)
        else:
            np.testing.assert_array_equal(read(path, decimal=decimal)[2], [expected] * 6)


def test_the_ode_fit_finds_the_right_cycle_across_gaps():
    example = load("fit_ode")
    years, pelts, best_fit = example["YEARS"], example["PELTS"], example["best_fit"]
    whole = best_fit(years, pelts).x
    kept = (years < 1903) | (years > 1906)
    assert np.exp(best_fit(years[kept], pelts[kept]).x[0]) == pytest.approx(0.55, abs=0.02)
    for missing in (np.s_[3:7], np.s_[9:15], np.s_[11:19], np.s_[1::2], np.s_[:6, 1]):
        counts = pelts.copy()
        counts[missing] = np.nan
        nearest = tg.minimize(example["loss"], whole, (years, counts))
        np.testing.assert_allclose(best_fit(years, counts).x, nearest.x, atol=1e-5)
    with pytest.raises(SystemExit, match="Put the prey first"):
        best_fit(years, pelts[:, ::-1])


@pytest.mark.slow
def test_the_drug_models_marginal_likelihood_agrees_with_one_patient_at_a_time():
    example = load("population_drug")
    (doses, samples, seen), truth = example["simulate"](4), example["TRUTH"]

    def minus_log_joint(effects, patient):
        absorption, volume, clearance = truth["typical"] * np.exp(effects)
        rates = np.array([[-absorption, 0], [absorption, -clearance / volume]])
        total = norm.logpdf(effects, 0, truth["spread"]).sum()
        for (whose, hour), level in zip(samples, seen):
            if whose == patient:
                taken = [
                    expm(rates * (hour - at))[1, 0] * mg for at, mg in doses[whose] if at <= hour
                ]
                total += norm.logpdf(np.log(level * volume / sum(taken)), 0, truth["noise"])
        return -total

    def log_marginal(patient):
        found = minimize(minus_log_joint, np.zeros(3), patient, "BFGS", "3-point")
        at, steps = lambda step: minus_log_joint(found.x + step, patient), 1e-4 * np.eye(3)
        hessian = [[at(a + b) - at(a - b) - at(b - a) + at(-a - b) for a in steps] for b in steps]
        return -found.fun - np.log(np.linalg.det(np.array(hessian) / 4e-8 / (2 * np.pi))) / 2

    pairs = example["dose_pairs"](doses, samples)
    found = tg.laplace(example["log_joint"], np.zeros((4, 3)), truth, pairs, seen)
    assert found.log_marginal == pytest.approx(sum(map(log_marginal, range(4))), abs=1e-4)


@pytest.mark.slow
def test_the_drug_model_finds_the_truth_within_its_errors(run):
    estimate, stderr, truth = printed_table(run("population_drug", draws=True))
    assert np.all(abs(estimate - truth) < 3 * stderr)
    assert np.all(stderr < 0.1 * truth)


@pytest.mark.slow
def test_the_epidemic_policy_is_the_best_by_scipys_event_solver(run):
    threshold, closes, length, cost = printed_table(run("epidemic_policy", draws=True))

    def stretch(contacts, span, y, **settings):
        def slope(_, y):
            return [-contacts * y[0] * y[1], (contacts * y[0] - 0.1) * y[1], max(y[1] - 0.08, 0)]

        return solve_ivp(slope, span, y, "DOP853", rtol=1e-12, atol=1e-14, **settings)

    def by_scipy(threshold, length):
        alarm = lambda _, y: y[1] - threshold
        alarm.terminal = True
        before = stretch(0.3, (0, 400), [0.999, 0.001, 0], events=alarm)
        closed = stretch(0.12, before.t[-1] + np.array([0, length]), before.y[:, -1])
        after = stretch(0.3, (closed.t[-1], 400), closed.y[:, -1])
        return before.t[-1], length + 50 * after.y[2, -1]

    def differences(*policy):
        steps = np.diag(1e-4 * np.array(policy))
        return [(by_scipy(*policy + x)[1] - by_scipy(*policy - x)[1]) / 2e-4 for x in steps]

    np.testing.assert_allclose([closes[0], cost[0]], by_scipy(0.02, 30), atol=2e-4)
    assert cost[1] == pytest.approx(by_scipy(threshold[1], length[1])[1], abs=1e-3)
    for shares in [(1.01, 1), (0.99, 1), (1, 1.01), (1, 0.99)]:
        assert by_scipy(*np.multiply(shares, (threshold[1], length[1])))[1] > cost[1]
    example = load("epidemic_policy")
    gradient = tg.jit(tg.grad(example["cost"]))(example["GUESS"])
    found = 0.02 * gradient["threshold"], 30 * gradient["length"]
    np.testing.assert_allclose(found, differences(0.02, 30), rtol=1e-4)


def test_option_sensitivities_agree_with_black_and_scholes(run):
    mean, error, formula = printed_table(run("option_sensitivities", draws=True))
    upper, strike = (np.log(100 / 105) + 0.05) / 0.2, 105 * np.exp(-0.03)
    delta, exercised, vega = norm.cdf(upper), norm.cdf(upper - 0.2), 100 * norm.pdf(upper)
    exact = [
        100 * delta - strike * exercised,
        delta,
        vega,
        strike * exercised,
        0.1 * vega + 0.03 * strike * exercised,
    ]
    np.testing.assert_allclose(formula, exact, atol=1e-4)
    assert np.all(np.abs(mean - exact) < 4 * error)
    assert np.all(error < 0.005 * mean)


@pytest.mark.slow
def test_the_barrier_options_sensitivities_agree_with_quadrature(run):
    mean, error, formula, plain = printed_table(run("barrier_option", draws=True))

    def price(spot, barrier, volatility):
        def surviving(x):
            survives = -np.expm1(
                -2 * np.log(spot / barrier) * (x - np.log(barrier)) / volatility**2
            )
            density = norm.pdf(x, np.log(spot) + 0.03 - volatility**2 / 2, volatility)
            return np.exp(-0.03) * (np.exp(x) - 100) * density * survives

        return quad(surviving, np.log(100), 8)[0]

    market = np.array([100, 90, 0.2])
    slopes = [(price(*market + x) - price(*market - x)) / 2e-5 for x in 1e-5 * np.eye(3)]
    np.testing.assert_allclose(formula, slopes, atol=1e-3)
    assert np.all(abs(mean - slopes) < 4 * error)
    assert np.all(abs(plain - slopes) > 20 * error)


def test_variational_inference_finds_the_exact_posterior(run):
    _, shape, exact_shape, scale, exact_scale = printed_table(run("variational_inference"))
    np.testing.assert_allclose([shape, scale], [exact_shape, exact_scale], rtol=0.01)


def test_the_state_space_model_agrees_with_one_dense_gaussian(run):
    text, flows = run("state_space", draws=True), load("state_space")["FLOWS"]
    eye = np.eye(len(flows))
    change = np.diff(eye, axis=0)

    def loss(logs):
        drift, noise = np.exp(logs)
        cov = drift * eye[1:, 1:] + noise * change @ change.T
        return -multivariate_normal(cov=cov).logpdf(change @ flows)

    drift, noise = np.exp(minimize(loss, np.log([1500, 15000]), jac="3-point").x)
    found = np.array(re.findall(r"'\] +([\d.]+)", text), float)
    np.testing.assert_allclose(found, [drift, noise], rtol=1e-3)
    cov = np.linalg.inv(eye / noise + change.T @ change / drift)
    levels = np.array(re.findall(r"\n\d{4} +([\d.]+) +([\d.]+)", text), float).T
    exact = np.array([cov @ flows / noise, np.sqrt(np.diag(cov))])
    np.testing.assert_allclose(levels, exact[:, ::11], atol=0.03)


def test_an_example_without_matplotlib_prints_and_says_what_to_install(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    text = run("state_space")
    assert "converged" in text and 'pip install ".[plot]"' in text


def test_hamiltonian_monte_carlo_agrees_with_quadrature(run):
    mean, deviation, error = printed_table(run("hamiltonian_monte_carlo", draws=True))
    example = load("hamiltonian_monte_carlo")
    seen, variances = example["ESTIMATES"], example["ERRORS"] ** 2
    # Given their mean and spread the effects are normal, which leaves a plane to sum over.
    mu, tau = np.array(np.meshgrid(np.arange(-20, 30, 0.5), np.arange(0.05, 80, 0.1)))[..., None]
    likelihood = norm.pdf(seen, mu, np.sqrt(variances + tau**2)).prod(axis=-1, keepdims=True)
    weights = likelihood * norm.pdf(mu, 0, 5) * halfcauchy.pdf(tau, 0, 5)
    share = tau**2 / (tau**2 + variances)
    effects = mu + share * (seen - mu)
    first, second = (
        np.sum(weights * np.dstack(terms), axis=(0, 1)) / weights.sum()
        for terms in ([mu, tau, effects], [mu**2, tau**2, effects**2 + share * variances])
    )
    assert np.all(np.abs(mean - first) < 4 * error) and np.all(error < 0.01 * deviation)
    np.testing.assert_allclose(deviation, np.sqrt(second - first**2), rtol=0.02)


def test_the_inverse_problem_finds_the_plate_and_leaves_only_noise(run):
    (_, misfit), (error_before, error) = printed_table(run("inverse_heat", draws=True))
    assert 0.85 < misfit < 1.05 and error < 0.12 * error_before


def test_the_heat_solver_and_its_adjoint_agree_with_matrix_powers():
    example, cells = load("inverse_heat"), 8
    log_k, direction, start = np.random.default_rng(0).uniform(-0.8, 0.8, (3, cells, cells))
    change, eye = np.diff(np.eye(cells), axis=0), np.eye(cells)
    faces = np.vstack([np.kron(change, eye), np.kron(eye, change)])

    def last_picture(log_k):
        rate = cells**2 * faces.T * np.exp(abs(faces) @ log_k.ravel() / 2) @ faces
        step = np.eye(cells**2) - example["INTERVAL"] / 7 * rate
        return np.linalg.matrix_power(step, 7 * example["FRAMES"]) @ start.ravel()

    def heat(log_k):
        return (example["film"](log_k, start)[-1] ** 2).sum()

    value, gradient = tg.jit(tg.value_and_grad(heat))(log_k)
    exact = np.sum(last_picture(log_k + 1e-20j * direction) ** 2)  # A complex step.
    np.testing.assert_allclose(
        [value, np.vdot(gradient, direction)], [exact.real, 1e20 * exact.imag]
    )


def test_the_optimized_beam_is_solid_and_far_stiffer(capsys, monkeypatch, tmp_path):
    main = load("topology")["main"]
    main.__globals__.update(WIDTH=48, HEIGHT=16, BLUR=0.5, STEPS=30)
    monkeypatch.chdir(tmp_path)
    main()
    assert Path("topology.png").read_bytes().startswith(b"\x89PNG")
    volumes, (before, after) = printed_table(capsys.readouterr().out)
    np.testing.assert_array_equal(volumes, 0.5)
    # A uniform half density is an eighth as stiff as a solid beam, which nothing can beat.
    assert before / 8 < after < before / 4


def test_the_beams_element_and_gradient():
    example = load("topology")
    nu, compliance = example["POISSON"], example["compliance"]
    # A square's modes: three rigid, two that bend, two that shear and one that swells.
    bends = (3 - nu) / 6 / (1 - nu**2)
    expected = [0, 0, 0, bends, bends, 1 / (1 + nu), 1 / (1 + nu), 1 / (1 - nu)]
    found = np.linalg.eigvalsh(example["element_stiffness"]())
    np.testing.assert_allclose(found, expected, atol=1e-14)

    design, direction = np.random.default_rng(0).uniform(0.2, 1, (2, 9, 4))
    ahead, behind = (compliance(design + h * direction) for h in (1e-5, -1e-5))
    slope = np.vdot(tg.grad(compliance)(design), direction)
    assert slope == pytest.approx((ahead - behind) / 2e-5, 1e-6)


@pytest.mark.skipif(not builds_for_this_machine("cc"), reason="it needs a C compiler")
def test_the_controller_in_c_does_what_numpy_does_and_balances_the_pole(run):
    position, angle = printed_table(run("controller"))
    example = load("controller")
    state, forces, step = np.array([0, 0.2, 0, 0]), np.zeros(40), np.zeros(40)
    assert abs(position[-1]) + abs(angle[-1]) < 1e-3

    def gradient():
        states, total = np.outer(state, np.ones(40)), 0
        for force in forces[:, None] + 1e-20j * np.eye(40):
            states = example["advance"](states, force)
            total += example["WEIGHTS"] @ states**2 + 0.05 * force**2
        return 1e20 * total.imag

    for _ in range(200):
        step = 0.9 * step - 0.005 * gradient()
        forces += step
    np.testing.assert_allclose(
        [position[1], angle[1]], example["advance"](state, forces[0])[:2], atol=1e-4
    )
