"""`tune`: a search on the validation pairs, and a test of its winner."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nlgcl_recbole.errors import UserError
from nlgcl_recbole.experiments.command_line import command_line
from nlgcl_recbole.models.registry import resolve
from nlgcl_recbole.pipeline import preflight, spaces
from nlgcl_recbole.settings.properties import WINNER_KEYS
from nlgcl_recbole.settings.resolving import Overrides
from nlgcl_recbole.settings.schema import ExperimentSettings

if TYPE_CHECKING:
    from nlgcl_recbole.reports.tuning import Tuning

_USUAL_TRIALS = 20


def tune(
    data: preflight.Table = None,
    *,
    params_file: str | Path | None = None,
    algo: str | None = None,
    trials: int | None = None,
    out: str | Path | None = None,
    overwrite: bool = False,
    workers: int | None = None,
    ray: str | None = None,
    config_files: preflight.Files = None,
    **settings: Any,
) -> "Tuning":
    """Search a model's settings and, with `out`, write `trials.csv`, `best.yaml` and the report.

    Without `params_file`, it is the model's everyday space, and the first trial is the defaults.
    `algo` is `exhaustive`, `random` or `bayes`: by default the first, where `trials` allows it.
    """
    asked: dict[str, Any] = {"algo": algo, "trials": trials, "workers": workers, "ray": ray}
    options = ExperimentSettings.check(asked | {"overwrite": overwrite})
    overrides = preflight.overrides_of(data, config_files, settings)
    config = resolve(*overrides)
    if not isinstance(params_file, str | Path | None):
        raise UserError("params_file must be the path of a .hyper file.")
    space = spaces.named_space(params_file) if params_file else spaces.everyday_space(config)
    if not space:
        raise UserError(
            "The usual space has no key left to search. Give another with --params_file."
        )
    if options.trials == 0:
        raise UserError("A search needs at least one trial.")
    preflight.require_validation(config)
    preflight.refuse_varied(space, settings, "The search")
    rows = spaces.check_space(space, overrides)
    algo, budget = _method(space, options, is_everyday=not params_file)

    from nlgcl_recbole.experiments.runner import open_runner

    with open_runner("tune", data, rows, options, out, config.given) as runner:
        from nlgcl_recbole.experiments.search import Search
        from nlgcl_recbole.reports.appendix import Origin
        from nlgcl_recbole.reports.tuning import Tuning

        space = space if params_file else runner.usual_space(config)
        runner.keeps_best = True
        search, winner, chosen = Search(runner, overrides, space, algo), None, {}
        if best := search.run(budget, with_defaults=not params_file and algo != "exhaustive"):
            (winner,) = runner.test({"the winner": (best.point, overrides)}, 1)
            chosen = _reproducing(overrides, best.point, best.result.config)
            chosen |= runner.unlike_defaults(best.config)
        entries = search.entries
        method = f"Search: {algo}. Trials: {len(entries)}."
        if search.skipped:
            method += f" Points skipped because their settings conflict: {len(search.skipped)}."
        tuning = Tuning(entries, list(space), winner, chosen, runner.data, method)
        if out is not None:
            asked |= {"params_file": params_file, "config_files": config_files, "out": out}
            command = command_line("tune", data, asked, settings)
            tuning.write(Path(out), Origin(command, runner.checksum))
    if not winner or winner.error:
        raise UserError(f"No trial gave a result. {(winner or entries[0]).error}")
    return tuning


def _method(space: spaces.Space, options: ExperimentSettings, is_everyday: bool) -> tuple[str, int]:
    size, trials = spaces.size(space), options.trials
    algo = options.algo or ("bayes" if is_everyday or size > (trials or 1000) else "exhaustive")
    if algo != "exhaustive":
        return algo, trials or _USUAL_TRIALS
    points = len(spaces.grid(space))
    if trials and trials < points:
        raise UserError(
            f"An exhaustive search tries all {points:,} points, and --trials is {trials}. Leave it "
            "out, or use --algo bayes or random."
        )
    return algo, points


def _reproducing(
    overrides: Overrides, point: spaces.Point, used: Mapping[str, Any]
) -> dict[str, Any]:
    """What was set or chosen. The preset derives the rest again, so the file suits a refit too."""
    winner = resolve(*overrides, point)
    left_out = "show_progress", "threads", *winner.ignored
    return {key: used[key] for key in WINNER_KEYS} | {
        key: value
        for key, value in winner.given.items()
        if key not in left_out and (key, value) != ("dataset", None)
    }
