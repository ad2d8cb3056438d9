"""Checking a model."""

from dataclasses import dataclass
from typing import Any, Literal, cast

from ._library import Job, Name, c_text, ffi, items_of, lib, message_of, text_of

Severity = Literal["note", "warning", "error"]


@dataclass(frozen=True)
class Finding:
    rule: str
    severity: Severity
    message: str
    remedy: str
    file: str | None
    tensor: str | None
    key: str | None


def finding_of(found: Any) -> Finding:
    severity = cast(Severity, text_of(lib.gk_severity_name(found.severity)))
    file, tensor, key = (text_of(place) if place else None for place in (found.file, found.tensor, found.key))
    rule = found.rule
    return Finding(text_of(rule.id), severity, message_of(found.message), text_of(rule.remedy), file, tensor, key)


def check(name: Name, *, deep: bool = False, policy: Name | None = None, threads: int | None = None) -> list[Finding]:
    """Lists what is wrong with a GGUF. Damage is a finding, and only a file that cannot be read raises `Error`.

    `deep` also reads every weight, and `policy` names a file of limits and severities.
    """
    with Job() as job:
        limits = job.make("gk_policy", lib.gk_policy_read, c_text(policy), free=lib.gk_policy_free) if policy else None
        findings = job.make("gk_findings", lib.gk_findings_new, free=lib.gk_findings_free)
        arguments = c_text(name), job.transport, findings
        model = job.make("gk_model", lib.gk_model_open_checked, *arguments, free=lib.gk_model_close)
        condition = lib.gk_model_condition(model)
        if deep and condition == lib.GK_CONDITION_SOUND:
            job.call(lib.gk_check_weights, model, job.options("gk_deep_options", threads=threads), findings)
        if limits:
            job.call(lib.gk_policy_apply, limits, ffi.NULL if condition == lib.GK_CONDITION_BROKEN else model, findings)
        return [finding_of(found) for found in items_of(lib.gk_findings_get, findings)]
