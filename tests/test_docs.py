"""The examples in the docstrings, the docs and `examples/` run as shown."""

import doctest
import importlib
import pkgutil
import re
import runpy
from pathlib import Path

import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.optimize import least_squares
from scipy.stats import norm

import tangens

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_docstrings():
    names = [module.name for module in pkgutil.walk_packages(tangens.__path__, "tangens.")]
    results = [doctest.testmod(importlib.import_module(name)) for name in names]
    assert sum(result.attempted for result in results) > 30
    assert not any(result.failed for result in results)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page):
    text = page.read_text()
    for target in re.findall(r"\]\((?!http)([^)#]+)", text):
        assert (page.parent / target).exists()
    sessions = "\n".join(re.findall(r"```pycon\n(.*?)```", text, re.DOTALL))
    test = doctest.DocTestParser().get_doctest(
        sessions, {"__name__": "page"}, page.name, str(page), 0
    )
    assert not doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(test).failed


def test_the_ode_fit_agrees_with_scipy(capsys, tmp_path):
    example = runpy.run_path(str(ROOT / "examples/fit_ode.py"))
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


def test_the_ode_fit_reads_a_users_file_or_names_its_fault(tmp_path):
    pytest.importorskip("pandas")
    read, path = runpy.run_path(str(ROOT / "examples/fit_ode.py"))["read"], tmp_path / "counts.csv"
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


def test_the_table_of_functions_is_current():
    script = runpy.run_path(str(ROOT / "scripts/list_functions.py"))
    assert script["PAGE"].read_text() == script["page"](), "run scripts/list_functions.py"


def printed_table(name, capsys):
    runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
    rows = (re.findall(r"-?\d+\.\d{4}", line) for line in capsys.readouterr().out.splitlines())
    return np.array([row for row in rows if row], float).T


def test_option_sensitivities_agree_with_black_and_scholes(capsys):
    mean, error, formula = printed_table("option_sensitivities.py", capsys)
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


def test_variational_inference_finds_the_exact_posterior(capsys):
    _, shape, exact_shape, scale, exact_scale = printed_table("variational_inference.py", capsys)
    np.testing.assert_allclose([shape, scale], [exact_shape, exact_scale], rtol=0.01)
