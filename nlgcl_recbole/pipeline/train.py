"""`train`: check the request, claim the folder, and only then import what is heavy."""

import time
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nlgcl_recbole.compat.startup import collector_paused, import_recbole
from nlgcl_recbole.errors import UserError
from nlgcl_recbole.group import ALONE, Group
from nlgcl_recbole.models.registry import require_again, resolve
from nlgcl_recbole.pipeline import preflight
from nlgcl_recbole.settings import arguments
from nlgcl_recbole.settings.unused import refuse_ignored

if TYPE_CHECKING:
    from nlgcl_recbole.serving.run import Run


def train(
    data: preflight.Table = None,
    *,
    out: str | Path | None = None,
    config_files: preflight.Files = None,
    resume: bool = False,
    refit: bool | None = None,
    with_valid: bool = False,
    auto: bool = False,
    overwrite: bool = False,
    nproc: int | Group = 1,
    **settings: Any,
) -> "Run":
    """Train, evaluate and, with `out`, save a run.

    `data` is a path, a data frame, a sparse matrix or a list of those; a tuple is a given split.
    `dataset="yelp"` names a set instead. With neither, it is ML-100K. `auto` first makes a short
    search on the validation pairs. `refit` ends by training on all pairs, and is the default for
    an own table with no split named; `with_valid` by training on all but the test pairs, and
    testing again. `model` is a name, a subclass of one of our models, or `FILE.py:CLASS`. `nproc`
    processes of this machine share the training: see `docs/many-processes.md`.
    Other keywords are settings: see `docs/own-data.md` and `docs/settings.md`.
    """
    started = time.perf_counter()
    out = None if out is None else arguments.path("out", out)
    resume, overwrite = arguments.flag("resume", resume), arguments.flag("overwrite", overwrite)
    refit = None if refit is None else arguments.flag("refit", refit)
    with_valid = arguments.flag("with_valid", with_valid)
    auto = arguments.flag("auto", auto)
    nproc = nproc if isinstance(nproc, Group) else arguments.count("nproc", nproc)
    if resume and (out is None or overwrite):
        raise UserError("--resume needs the --out of the run, and excludes --overwrite.")
    if refit and with_valid:
        raise UserError("Give --refit or --with_valid, not both: each decides what is saved.")
    overrides = preflight.overrides_of(data, config_files, settings)
    config = resolve(*overrides)
    if auto:
        preflight.require_validation(config)

    with collector_paused():
        from nlgcl_recbole.pipeline.precompiling import precompiling
        from nlgcl_recbole.store.migrations import overrides_as_begun
        from nlgcl_recbole.store.run_folder import RunFolder

    folder = None if out is None else RunFolder(out)
    with folder.claimed(resume=resume, overwrite=overwrite) if folder else nullcontext():
        if earlier := folder.read_progress() if folder and resume else None:
            plan = earlier.plan
            require_again(plan.config, config.spec)
            config = resolve(overrides_as_begun(plan), plan.given, *overrides)
            refit, with_valid = (
                plan.refit if refit is None else refit,
                with_valid or plan.with_valid,
            )
            if auto and not plan.auto:
                raise UserError(f"{out} was begun without --auto. To start again, use --overwrite.")
            if data is None and not config.data.dataset:
                data = plan.path
                if not data and plan.from_frame:
                    raise UserError(
                        f"{out} was trained on a table in memory, a tuple or a pipe: pass it "
                        "again to resume."
                    )
        elif resume and data is None and not config.data.dataset:
            raise UserError(f"{out} holds nothing to resume. Give --data or --dataset to start.")
        else:
            refuse_ignored([config])
        source, config = preflight.locate(data, config)
        preflight.mention_idle(config)
        with precompiling(config.run.threads):
            with collector_paused():
                import_recbole()
                from nlgcl_recbole.pipeline.run import run

            stages = {"auto": auto, "refit": refit, "with_valid": with_valid}
            with _group(nproc) as group:
                return run(source, config, folder, earlier, started, group, **stages)


def _group(nproc: int | Group) -> AbstractContextManager[Group]:
    """Under torchrun, the command has joined its group already."""
    if isinstance(nproc, Group):
        return nullcontext(nproc)
    if nproc == 1:
        return nullcontext(ALONE)
    from nlgcl_recbole.workers.launch import local_group

    return local_group(nproc)
