"""Making a folder that is ready to upload."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from ._library import Job, Name, Progress, c_text, flags_of, items_of, lib, overrides_of, rules_of, text_of
from ._measure import Evaluation, evaluation_of, measure_options


@dataclass(frozen=True)
class ReleasedModel:
    type: str
    file: Path
    """The first shard, if there are several."""
    bytes: int
    reused: bool
    evaluation: Evaluation | None


def release(
    source: Name,
    folder: Name,
    types: str | None = None,
    *,
    imatrix: Name | None = None,
    calibration: Name | None = None,
    no_imatrix: bool = False,
    evaluation: Name | None = None,
    chunks: int | None = None,
    context: int | None = None,
    model_name: str | None = None,
    repository: str | None = None,
    projector: Name | None = None,
    effort: str | None = None,
    tensor_types: Mapping[str, str] | None = None,
    recipe: Name | None = None,
    key_overrides: Mapping[str, str | bool | int | float] | None = None,
    max_shard_bytes: int | None = None,
    allow_requantize: bool = False,
    force: bool = False,
    backend: str = "auto",
    threads: int | None = None,
    progress: Progress | None = None,
) -> list[ReleasedModel]:
    """Does what `ggufkit release` does. `types` is a list such as "Q4_K_M,12GiB,3.5bpw", and `evaluation` a text."""
    with Job(progress) as job:
        options = job.options(
            "gk_release_options",
            flags=flags_of("GK_RELEASE", replace=force, no_imatrix=no_imatrix, allow_requantize=allow_requantize),
            types=types,
            model_name=model_name,
            repository=repository,
            projector=projector,
            imatrix=imatrix,
            calibration=calibration,
            evaluation=evaluation,
            effort=effort,
            tensor_types=rules_of(tensor_types, recipe),
            key_overrides=overrides_of(key_overrides),
            max_shard_bytes=max_shard_bytes,
            checkpoint=job.checkpoint_options(),
            measuring=measure_options(job, "", chunks, context, backend=backend),
            load_runner=job.load_runner,
            backend=job.backend(backend),
            threads=threads,
            progress=job.report,
            warn=job.warn,
        )
        arguments = c_text(source), c_text(folder), options
        made = job.make("gk_release", lib.gk_release_open, *arguments, free=lib.gk_release_free)
        job.call(lib.gk_release_run, made)
        return [
            ReleasedModel(
                text_of(model.type),
                Path(folder, text_of(model.file)),
                model.bytes,
                model.is_reused,
                evaluation_of(model.evaluation) if model.evaluation else None,
            )
            for model in items_of(lib.gk_release_model, made)
        ]
