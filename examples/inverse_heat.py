"""Find the flaws in a plate from a coarse, noisy thermal camera: an inverse problem on a PDE.

Temperature follows du/dt = div(k grad u), with insulated edges. The unknown is log k in each cell,
and reverse mode through the solver is the adjoint method. The pictures are simulated, on a finer
grid than the fit uses, so that the fit cannot profit from sharing their errors.
"""

import time
from importlib.util import find_spec

import numpy as np

import tangens as tg
from tangens.random import Normal, Philox4x32

CELLS, PIXELS, FRAMES = 24, 8, 5  # Cells and pixels are counted along one side.
INTERVAL, NOISE, SMOOTHING, LARGEST_K = 0.01, 0.002, 30.0, 2.5


def centres(cells):
    return np.meshgrid(*2 * [(np.arange(cells) + 0.5) / cells])


def true_log_k(cells):
    """One patch that insulates, and one that conducts."""
    x, y = centres(cells)
    poor, good = np.hypot(x - 0.35, y - 0.6), np.hypot(x - 0.7, y - 0.3)
    return 0.7 * np.exp(-((good / 0.15) ** 2)) - np.exp(-((poor / 0.17) ** 2))


def film(log_k, temperature):
    """The camera's pictures as the heat spreads, by finite volumes and explicit steps."""
    cells = len(log_k)
    steps = int(np.ceil(4 * LARGEST_K * INTERVAL * cells**2))  # Fewer would be unstable.
    scale = INTERVAL / steps * cells**2
    along_x = scale * np.exp((log_k[:, 1:] + log_k[:, :-1]) / 2)
    along_y = scale * np.exp((log_k[1:] + log_k[:-1]) / 2)
    u, pictures = temperature, []
    for _ in range(FRAMES):
        for _ in range(steps):
            flow_x = np.pad(along_x * np.diff(u, axis=1), [(0, 0), (1, 1)])
            flow_y = np.pad(along_y * np.diff(u, axis=0), [(1, 1), (0, 0)])
            u = u + np.diff(flow_x, axis=1) + np.diff(flow_y, axis=0)
        pictures.append(u.reshape(PIXELS, cells // PIXELS, PIXELS, -1).mean(axis=(1, 3)))
    return np.array(pictures)


def experiments(log_k):
    """The plate starts hot at its left edge, and then at its lower one."""
    starts = np.cos(np.pi * np.array(centres(len(log_k))))
    return tg.vmap(film, in_axes=(None, 0))(log_k, starts)


def misfits(log_k, pictures):
    return (experiments(log_k) - pictures) / NOISE


def loss(log_k, pictures):
    """The negative log-posterior, under a prior that prefers smooth plates."""
    roughness = sum(np.sum(np.diff(log_k, axis=axis) ** 2) for axis in (0, 1))
    return np.sum(misfits(log_k, pictures) ** 2) / 2 + SMOOTHING * roughness


def draw(pictures, truth, found):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 2.7), layout="constrained")
    camera, *maps = figure.subplots(1, 3, subplot_kw={"xticks": [], "yticks": []})
    figure.colorbar(camera.imshow(pictures[0, -1], "inferno", origin="lower"), shrink=0.85)
    camera.set_title("A simulated picture")
    for axes, log_k, title in zip(maps, [truth, found], ["True log k", "Recovered log k"]):
        image = axes.imshow(log_k, "RdBu_r", vmin=-1, vmax=1, origin="lower")
        axes.set_title(title)
    figure.colorbar(image, ax=maps, shrink=0.85)
    return figure


def main():
    pictures, _ = Philox4x32(0).draw(Normal(experiments(true_log_k(2 * CELLS)), NOISE))
    truth = true_log_k(CELLS)

    began = time.perf_counter()
    guess, bounds = np.zeros((CELLS, CELLS)), (None, np.log(LARGEST_K))
    fit = tg.minimize(loss, guess, args=(pictures,), bounds=bounds)
    seconds = time.perf_counter() - began

    print(f"{guess.size} unknowns from {pictures.size} simulated readings")
    print(f"{'root mean square':<18}{'misfit / noise':>16}{'error in log k':>16}")
    for name, log_k in [("a uniform plate", guess), ("recovered", fit.x)]:
        misfit, error = (np.sqrt(np.mean(x**2)) for x in (misfits(log_k, pictures), log_k - truth))
        print(f"{name:<18}{misfit:>16.4f}{error:>16.4f}")
    print(f"\n{fit.nfev} gradients in {seconds:.2f} s, with compiling")
    if find_spec("matplotlib"):
        draw(pictures, truth, fit.x).savefig("inverse_heat.png")
        print("figure: inverse_heat.png")
    else:
        print('To draw this, run: pip install ".[plot]"')


if __name__ == "__main__":
    main()
