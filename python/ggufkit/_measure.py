"""Running models on a text, which needs libllama."""

from dataclasses import dataclass, fields
from typing import Any

from ._library import Job, Name, Progress, c_text, ffi, flags_of, lib


@dataclass(frozen=True)
class Evaluation:
    """Each error is a standard error. Divergences are in nats."""

    kld: float
    kld_error: float
    kld_99: float
    top1_agreement: float
    perplexity: float
    base_perplexity: float


def evaluation_of(result: Any) -> Evaluation:
    return Evaluation(*(getattr(result, field.name) for field in fields(Evaluation)))


def measure_options(job: Job, stage: str, chunks: int | None, context: int | None, **more: object) -> Any:
    progress = job.counter(stage)
    return job.options("gk_measure_options", max_chunks=chunks, chunk_tokens=context, progress=progress, **more)


def calibrate(
    model: Name,
    text: Name,
    output: Name,
    *,
    chunks: int | None = None,
    context: int | None = None,
    covariance: bool = False,
    resume: bool = False,
    force: bool = False,
    backend: str = "auto",
    threads: int | None = None,
    progress: Progress | None = None,
) -> None:
    """Writes an importance matrix from a file of text, or from "auto" for one that the model writes."""
    with Job(progress) as job:
        flags = flags_of("GK_MEASURE", covariance=covariance, resume=resume, replace=force)
        options = measure_options(job, "Calibrating", chunks, context, flags=flags, backend=backend, threads=threads)
        job.call(lib.gk_calibrate, job.runner(), job.open(model), c_text(text), c_text(output), options, ffi.NULL)


def evaluate(
    base: Name,
    model: Name,
    text: Name,
    *,
    chunks: int | None = None,
    context: int | None = None,
    threads: int | None = None,
    progress: Progress | None = None,
) -> Evaluation:
    """Measures how far a model's predictions on a file of text are from those of `base`."""
    with Job(progress) as job:
        options = measure_options(job, "Measuring", chunks, context, threads=threads)
        result = job.options("gk_evaluation")
        job.call(lib.gk_evaluate, job.runner(), job.open(base), job.open(model), c_text(text), options, result)
        return evaluation_of(result)
