"""Compares the solvers with closed forms and experiments. Prints each figure and draws its plot.

The experiments' files are not in this repository; `docs/validation.md` says where they come from.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import closed_forms
import numpy as np
from matplotlib.figure import Figure

import snodes as sn
from snodes.physics import MPM, SPH

REPOSITORY = Path(__file__).parents[1]


def table(path):
    return np.loadtxt(path, delimiter=",", skiprows=1, ndmin=2).T


class Comparisons:
    """Each public method is one. It draws on the figure, and gives what it found."""

    def __init__(self, arch, data, runs):
        self._arch, self._data, self._runs = arch, data, runs

    def _example(self, name, result, *options):
        """The columns of the example's result, and its last words."""
        script, out = REPOSITORY / "examples" / f"{name}.py", self._runs / "_".join((name, *options))
        command = [sys.executable, script, "--arch", self._arch, "--out", out, *options]
        said = subprocess.check_output(command, text=True)
        return table(out / result), said.splitlines()[-1]

    def conservation(self, figure):
        times, drifts = closed_forms.collision(48)
        axes = figure.subplots(subplot_kw={"xlabel": "t, s", "ylabel": "relative drift", "yscale": "log"})
        axes.plot(times, drifts[:, 1:], label=["linear momentum", "angular momentum"])
        axes.axhline(1e-4, color="k", linestyle=":", label="allowed")
        return "drift of mass {:.1e}, of momentum {:.1e}, of angular momentum {:.1e}".format(
            *drifts.max(axis=0)
        )

    def body_momenta(self, figure):
        axes = figure.subplots(subplot_kw={"xlabel": "t, s", "ylabel": "relative drift", "yscale": "log"})
        report = []
        for method in (MPM, SPH):
            times, drifts = closed_forms.splash(method)
            axes.plot(times, drifts, label=[f"{method.__name__}, {kind}" for kind in ("linear", "angular")])
            report.append("{} {:.1e} and {:.1e}".format(method.__name__, *drifts.max(axis=0)))
        axes.axhline(1e-3, color="k", linestyle=":", label="allowed")
        return f"drift of momentum and of angular momentum: {', '.join(report)}"

    def _against_theory(self, figure, columns, xlabel, ylabel):
        x, found, right = columns
        axes = figure.subplots(subplot_kw={"xlabel": xlabel, "ylabel": ylabel})
        axes.plot(x, right, "k", linewidth=1, label="theory")
        axes.plot(x, found, ".", label="snodes")
        return columns

    def bar(self, figure):
        times, found, _ = self._against_theory(figure, closed_forms.bar(50), "t, s", "v / v0")
        return f"the period is off by {closed_forms.period(times, found) / 0.4 - 1:+.2%}"

    def tank(self, figure):
        _, found, right = self._against_theory(figure, closed_forms.tank(40), "y, m", "pressure, Pa")
        return f"the pressure is off by at most {np.abs(found - right).max() / right[0]:.2%} of rho g H"

    def taylor_green(self, figure):
        axes, errors = figure.subplots(subplot_kw={"xlabel": "t", "ylabel": "greatest speed"}), []
        for reynolds in (100, 400, 1000):
            times, found, right = closed_forms.taylor_green(64, reynolds)
            axes.plot(times, right, "k", linewidth=1, label="theory" * (reynolds == 100))
            axes.plot(times, found, ".", label=f"snodes, Re {reynolds}")
            errors.append(f"{found[-1] / right[-1] - 1:+.1%} at Re {reynolds}")
        return f"at t = 1 the speed is off by {', '.join(errors)}"

    def sand(self, figure):
        axes = figure.subplots(subplot_kw={"xlabel": "x, m", "ylabel": "y, m"})
        axes.plot(*table(self._data / "collapse_bui_2008_surface.csv"), "ko", label="Bui and others")
        surface, said = self._example("sand_collapse", "surface.csv")
        axes.plot(*surface, label="snodes")
        return said

    def runout(self, figure):
        aspects, runouts = np.array([0.25, 0.5, 1, 2, 4, 8]), []
        for aspect in aspects:
            options = "--aspect", f"{aspect:g}", "--resolution", f"{round(40 / aspect**0.5)}"
            runouts.append(
                float(self._example("sand_collapse", "surface.csv", *options)[1].split()[-2]) / 0.2 - 1
            )
        axes = figure.subplots(subplot_kw={"xlabel": "aspect", "ylabel": "run-out over width"})
        axes.loglog(aspects, runouts, "o-", label="snodes")
        low, high = (
            np.polyfit(np.log(aspects[part]), np.log(runouts)[part], 1)[0] for part in (slice(4), slice(4, 6))
        )
        return f"the run-out grows as a^{low:.2f} up to 2, and as a^{high:.2f} from 4; {np.round(runouts, 2)}"

    def cavity(self, figure):
        y, u = table(self._data / "cavity_ghia_1982_re100.csv")
        axes = figure.subplots(subplot_kw={"xlabel": "u / U", "ylabel": "y"})
        axes.plot(u, y, "ko", label="Ghia and others, Re 100")
        found, _ = self._example("cavity", "centreline.csv")
        axes.plot(*found[::-1], label="snodes, Re 100")
        report = [f"at Re 100 it is off by at most {np.abs(np.interp(y, *found) - u).max():.3f} U"]
        for reynolds in ("400", "1000"):
            found, said = self._example("cavity", "centreline.csv", "--reynolds", reynolds)
            axes.plot(*found[::-1], label=f"snodes, Re {reynolds}")
            report.append(f"at Re {reynolds} {said}")
        return "; ".join(report)

    def dam_break(self, figure):
        axes = figure.subplots(subplot_kw={"xlabel": "T", "ylabel": "Z", "xlim": (0, 4), "ylim": (1, 6)})
        experiment = table(self._data / "dambreak_martin_moyce_1952.csv")
        axes.plot(*experiment, "ko", label="Martin and Moyce")
        axes.plot(*table(self._data / "dambreak_koshizuka_oka_1996.csv"), "k+", label="Koshizuka and Oka")
        front, _ = self._example("dam_break", "front.csv")
        axes.plot(*front, label="snodes")
        times = np.linspace(1, 3, 41)
        lead = np.interp(times, *front) / np.interp(times, *experiment) - 1
        return f"for 1 < T < 3 the front leads by {lead.min():.1%} to {lead.max():.1%}"

    def floating(self, figure):
        axes, report = figure.subplots(subplot_kw={"xlabel": "t, s", "ylabel": "draught, m"}), []
        for density in (500, 800):
            (times, draughts, _), _ = self._example("floating", "motion.csv", "--density", str(density))
            axes.plot(times, draughts, label=f"{density} kg/m^3")
            axes.axhline(density / 1e4, color="k", linestyle=":")
            report.append(f"{draughts[times >= 3].mean() * 1e4 / density - 1:+.1%} at {density} kg/m^3")
        return f"the draught is off by {', and '.join(report)}"

    def heave(self, figure):
        times, heights = closed_forms.heave(0.4)
        axes = figure.subplots(subplot_kw={"xlabel": "t, s", "ylabel": "height of the centre, m"})
        axes.plot(times, heights, label="snodes")
        period = closed_forms.period(times[1:], np.diff(heights) * (times[1:] > 0.5) - (times[1:] <= 0.5))
        return f"the period is {period:.3f} s, {period / 4.4 - 1:+.1%} from 4.4 s"

    def footing(self, figure):
        axes = figure.subplots(subplot_kw={"xlabel": "settlement / width", "ylabel": "pressure / cohesion"})
        report = []
        for angle in ("0", "20", "30"):
            load, said = self._example("footing", "load.csv", "--friction-angle", angle)
            axes.plot(*load, label=f"{angle} degrees")
            axes.axhline(float(said.split()[-1]), color="k", linestyle=":")
            report.append(f"at {angle} degrees {said}")
        return "; ".join(report)

    def channel(self, figure):
        axes, report = (
            figure.subplots(subplot_kw={"xlabel": "t", "ylabel": "coefficient", "ylim": (-1.5, 8)}),
            [],
        )
        for reynolds, drag in (("20", 5.58), ("100", 3.23)):
            (times, *forces), said = self._example("channel", "forces.csv", "--reynolds", reynolds)
            labels = [f"{name}, Re {reynolds}" for name in ("drag", "lift")]
            axes.plot(times, np.transpose(forces), linewidth=1, label=labels)
            axes.axhline(drag, color="k", linestyle=":")
            report.append(f"at Re {reynolds}, {said}")
        return "; ".join(report)

    def wave_tank(self, figure):
        axes, report = figure.subplots(subplot_kw={"xlabel": "t, s", "ylabel": "height at gauge 1, m"}), []
        for period, stroke in (("1.5", "0.08"), ("1.1", "0.05")):
            rows, said = self._example("wave_tank", "gauges.csv", "--period", period, "--stroke", stroke)
            axes.plot(*rows[:2], label=f"period {period} s, stroke {stroke} m")
            report.append(f"at {period} s {said}")
        return "; ".join(report)

    def spheric_pressure(self, figure):
        (times, *_, pressure), _ = self._example(
            "dam_break_3d", "gauges.csv", "--resolution", "100", "--seconds", "1"
        )
        axes = figure.subplots(subplot_kw={"xlabel": "t, s", "ylabel": "P1, kPa"})
        axes.plot(times, pressure / 1000, linewidth=1, label="snodes")
        axes.plot(0.415, 11.2, "ko", label="MARIN's peak")
        return (
            f"P1 is from {pressure.min():.0f} to {pressure.max():.0f} Pa, at {times[pressure.argmax()]:g} s"
        )

    def spheric(self, figure):
        (times, *found), _ = self._example("dam_break_3d", "gauges.csv", "--resolution", "50")
        measured_at, *measured = table(self._data / "spheric2_heights.csv")
        errors = []
        for number, axes in enumerate(figure.subplots(2, 2, sharex=True, sharey=True).flat):
            axes.plot(measured_at, measured[number], "k", linewidth=1, label="MARIN")
            axes.plot(times, found[number], linewidth=1, label="snodes")
            axes.set(xlabel="t, s" * (number > 1), ylabel=f"H{number + 1}, m")
            error = np.interp(measured_at, times, found[number]) - measured[number]
            errors.append(f"H{number + 1} {np.sqrt(np.mean(error**2)):.3f} m")
        return f"RMS errors: {', '.join(errors)}"

    def level_set(self, figure):
        axes, report = figure.subplots(subplot_kw={"xlabel": "t", "ylabel": "volume over the first"}), []
        for size in ("128", "256", "512"):
            (times, volumes, _), said = self._example("level_set", "volume.csv", "--resolution", size)
            axes.plot(times, volumes / volumes[0], label=f"{size}^3")
            report.append(f"at {size}^3 {said}")
        return "; ".join(report)

    def poisson(self, figure):
        (cells, iterations, errors), _ = self._example("poisson", "errors.csv", "--resolution", "256")
        axes = figure.subplots(subplot_kw={"xlabel": "cells across", "ylabel": "greatest error"})
        axes.loglog(cells, errors, "o-", label="snodes")
        axes.loglog(cells, errors[0] * (cells[0] / cells) ** 2, "k:", label="second order")
        return f"orders {np.round(-np.diff(np.log2(errors)), 2)}, in {iterations.astype(int)} iterations"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="+", choices=[name for name in vars(Comparisons) if name[0] != "_"])
    parser.add_argument("--arch", default="cpu", choices=["cpu", "gpu", "hip", "cuda"])
    parser.add_argument("--data", type=Path, default=REPOSITORY.parent / "shared" / "data", metavar="DIR")
    parser.add_argument("--out", type=Path, default=REPOSITORY / "docs" / "validation", metavar="DIR")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="where to keep the examples' own output")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        comparisons = Comparisons(options.arch, options.data, options.keep or Path(scratch))
        for name in options.names:
            sn.init(arch=options.arch, enable_fallback=False)
            figure = Figure(figsize=(6.4, 3.4), layout="constrained")
            print(f"{name}: {getattr(comparisons, name)(figure)}", flush=True)
            figure.axes[0].legend()
            figure.savefig(options.out / f"{name}.png")


if __name__ == "__main__":
    main()
