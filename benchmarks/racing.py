"""Time to accuracy: NLGCL's whole command, beside each peer's search."""

from pathlib import Path

from matplotlib.figure import Figure

from benchmarks import peers
from benchmarks.common import Bench, Figures

_SETS = ("amazon-beauty", "ml-1m-r3")
# Each is a command of its own. The second list has the width that ALS's search may reach.
_OURS = {
    "NLGCL": ["--epochs=1", "--epochs=2", "--epochs=4", "--epochs=8", ""],
    "NLGCL, 256 dimensions": ["--embedding_size=256 --epochs=4", "--embedding_size=256"],
}


def _our_point(bench: Bench, name: str, flags: str) -> Figures:
    result = bench.train(bench.splits / name, "--blend=false", *flags.split())[1]
    scores = {part: result[part]["ndcg@10"] for part in ("valid", "test")}
    times = {"seconds": result["seconds"]["train"], "command": result["wall"]}
    return scores | times | {"settings": flags}


def _row(searched: Figures, ours: list[Figures]) -> Figures:
    best = searched["bests"][-1]
    reached = [point for point in ours if point["test"] >= best["test"]]
    first = min(reached, key=lambda point: point["seconds"], default={})
    return {
        "test ndcg@10": best["test"],
        "found after s": best["seconds"],
        "that trial alone s": best["alone"],
        "whole search s": searched["spent"],
        "trials": searched["trials"],
        "capped": searched["capped"],
        "ours passes it after s": first.get("seconds"),
        "our whole command s": first.get("command"),
        "with": first.get("settings"),
    }


def _plot(curves: dict[str, dict[str, list[Figures]]], path: Path) -> None:
    figure = Figure((10, 5), layout="constrained")
    panels = figure.subplots(1, len(curves), squeeze=False)[0]
    for axes, (name, lines) in zip(panels, curves.items(), strict=True):
        for label, points in lines.items():
            xs, ys = ([point[key] for point in points] for key in ("seconds", "test"))
            style = {"lw": 2.2, "ms": 5} if label in _OURS else {"drawstyle": "steps-post"}
            axes.plot(xs, ys, **{"marker": "o", "ms": 3, "lw": 1.2} | style, label=label)
        top = max(point["test"] for points in lines.values() for point in points)
        axes.set(title=name, xscale="log", ylim=(0.42 * top, 1.02 * top), ylabel="test NDCG@10")
        axes.set_xlabel("seconds of tuning, training and validation")
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
        axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.14), ncols=2, frameon=False)
    figure.savefig(path, dpi=110)


def against_peers(bench: Bench) -> Figures:
    """It draws `time-to-accuracy.png` in the `--keep` folder."""
    bench.warm_up()
    table, curves = {}, {}
    for name in (name for name in _SETS if name in bench.sets):
        lines = {
            label: [bench.kept(f"{name} ours {f}", _our_point, bench, name, f) for f in commands]
            for label, commands in _OURS.items()
        }
        ours = lines["NLGCL"]
        for label, (*_, last) in lines.items():
            table[f"{name}: {label}"] = {
                "test ndcg@10": last["test"],
                "found after s": last["seconds"],
            }
        for peer in peers.GRIDS:
            arguments = peer, bench.splits / name, bench.threads
            searched = bench.kept(f"{name} {peer}", peers.tuned, *arguments)
            table[f"{name}: {peer}"] = _row(searched, ours)
            lines[peer + " (capped)" * searched["capped"]] = searched["bests"]
        curves[name] = lines
    _plot(curves, bench.keep / "time-to-accuracy.png")
    return table
