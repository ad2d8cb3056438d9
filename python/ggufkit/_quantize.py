"""Converting and quantizing."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from ._library import Error, Job, Name, Progress, c_text, flags_of, items_of, lib, overrides_of, rules_of, text_of
from ._measure import measure_options


@dataclass(frozen=True)
class Output:
    type: str
    files: tuple[Path, ...]
    bytes: int
    fallbacks: Mapping[str, str]
    """The type of each tensor that could not have the mix's own."""


def quantize(
    source: Name,
    output: Name,
    type: str | None = None,
    *,
    imatrix: Name | None = None,
    calibration: Name | None = None,
    calibration_file: Name | None = None,
    chunks: int | None = None,
    context: int | None = None,
    target_bytes: int | None = None,
    target_bits_per_weight: float | None = None,
    effort: str = "default",
    tensor_types: Mapping[str, str] | None = None,
    recipe: Name | None = None,
    key_overrides: Mapping[str, str | bool | int | float] | None = None,
    max_shard_bytes: int | None = None,
    pure: bool = False,
    allow_requantize: bool = False,
    no_check: bool = False,
    resume: bool = False,
    force: bool = False,
    backend: str = "auto",
    threads: int | None = None,
    progress: Progress | None = None,
) -> list[Output]:
    """Writes a GGUF or a checkpoint as a mix, or within a target. Several mixes need "{type}" in `output`.

    Error feedback takes a file of text or "auto" as `calibration`, or saved covariances as `calibration_file`.
    `tensor_types` maps patterns to types. A checkpoint with no type and no target keeps its precision.
    """
    if (chunks or context) and not calibration:
        raise Error("`chunks` and `context` have no effect without `calibration`")
    with Job(progress) as job:
        has_target = bool(target_bytes or target_bits_per_weight)
        model = job.open(source, types="" if has_target else type)
        precision = lib.gk_checkpoint_precision(model)
        requantizes = allow_requantize or bool(precision)
        options = job.options(
            "gk_plan_options",
            flags=flags_of(
                "GK_PLAN", pure=pure, allow_requantize=requantizes, no_check=no_check, resume=resume, replace=force
            ),
            type=type if type or has_target else precision,
            effort=effort,
            imatrix=imatrix,
            calibration=calibration_file,
            calibration_text=calibration,
            runner=job.runner() if calibration else None,
            measuring=measure_options(job, "Calibrating", chunks, context, backend=backend, threads=threads),
            target_bytes=target_bytes,
            target_bits_per_weight=target_bits_per_weight,
            tensor_types=rules_of(tensor_types, recipe),
            key_overrides=overrides_of(key_overrides),
            max_shard_bytes=max_shard_bytes,
            transport=job.transport,
            backend=job.backend("cpu"),
            threads=threads,
        )
        plan = job.make("gk_plan", lib.gk_plan_create, model, c_text(output), options, free=lib.gk_plan_free)
        how = job.options("gk_run_options", threads=threads, progress=job.counter("Encoding"))
        job.call(lib.gk_plan_run, plan, job.backend(backend), how)
        for warning in items_of(lib.gk_plan_warning, plan):
            job.add_warning(warning)
        job.give_warnings()
        return [
            Output(
                text_of(made.type),
                tuple(Path(text_of(path)) for path in made.paths[0 : made.n_files]),
                made.bytes,
                {
                    text_of(tensor.name): text_of(lib.gk_type_name(tensor.type))
                    for tensor in items_of(lib.gk_plan_tensor, plan, index)
                    if tensor.type != tensor.wanted_type
                },
            )
            for index, made in enumerate(items_of(lib.gk_plan_output, plan))
        ]
