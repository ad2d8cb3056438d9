"""The formats that `check` prints, for files and tensors with the worst of names."""

import json
import os
import re
from urllib.parse import unquote_to_bytes, urlsplit
from xml.etree import ElementTree

import pytest
from test_check import SMALL, plain

from support.container import Hole, Tensor
from support.models import make_model
from support.server import serve

NASTY = b"a <&\"'>]]> {0} [x](y) %41#?:\x01\x1b[0m\n\xff\xef\xbf\xbe\xc3\xa9"
BAD = os.fsdecode(NASTY)
NAMES = ["./good.gguf", BAD, "long.gguf", "absent"]


@pytest.fixture
def check(ggufkit, tmp_path):
    good = make_model(SMALL)
    good.write(tmp_path / "good.gguf")
    (tmp_path / "long.gguf").write_bytes(good.pack() + b"x")
    plain(*(Tensor(NASTY + b"%d" % n, 99, (8,), Hole(32)) for n in range(25))).write(tmp_path / BAD)
    return lambda *args, status=2: ggufkit("check", *args, status=status, cwd=tmp_path).stdout


def test_text_counts_a_flood_and_is_safe_for_a_terminal(check):
    text = check(*NAMES)
    assert not re.search(r"[\x00-\x09\x0b-\x1f]", text)
    assert len(re.findall(r"unknown type id 99 \[unknown-type\]$", text, re.MULTILINE)) == 10
    assert "    ... and 15 more of [unknown-type]" in text
    assert text.startswith("./good.gguf: passed\n")
    assert ": failed, 25 errors, 25 warnings" in text
    assert text.endswith("long.gguf: passed, 1 warning\n")
    assert check(*NAMES, "--whole").count("unknown type id 99") == 25


def test_json_has_every_finding(check):
    assert check(*NAMES, "--format", "JSON") == check(*NAMES, "--json")
    report = json.loads(check(*NAMES, "--json"))
    assert report["schema"] == 1
    findings = [finding for finding in report["findings"] if finding["rule"] == "unknown-type"]
    name = NASTY.decode(errors="replace")
    assert [(f["file"], f["tensor"]) for f in findings] == [(name, f"{name}{n}") for n in range(25)]
    assert "No such file" in report["models"][-1]["error"]


def test_sarif(check, tmp_path):
    log = json.loads(check(*NAMES, "--format", "sarif"))
    (run,) = log["runs"]
    assert log["version"] == "2.1.0"
    rules = run["tool"]["driver"]["rules"]
    assert all(rule["help"]["text"] and rule["shortDescription"]["text"] for rule in rules)

    findings = json.loads(check(*NAMES, "--json"))["findings"]
    for result, finding in zip(run["results"], findings, strict=True):
        assert (result["ruleId"], result["level"]) == (finding["rule"], finding["severity"])
        assert rules[result["ruleIndex"]]["id"] == finding["rule"]
        assert finding["message"] in result["message"]["text"].format()  # SARIF escapes braces as Python does
        assert "](" not in result["message"]["text"]
        uri = result["locations"][0]["physicalLocation"]["artifactLocation"]["uri"]
        assert re.fullmatch(r"([\w.~/-]|%[0-9A-F]{2})+", uri, re.ASCII)
        assert unquote_to_bytes(uri) in (NASTY, b"long.gguf")
    assert len({result["partialFingerprints"]["primaryLocationLineHash"] for result in run["results"]}) == len(findings)

    (invocation,) = run["invocations"]
    assert not invocation["executionSuccessful"]
    assert "absent: cannot open" in invocation["toolExecutionNotifications"][0]["message"]["text"]

    for path in tmp_path / "long.gguf", ".//long.gguf":
        (run,) = json.loads(check(path, "--format", "sarif", status=0))["runs"]
        uri = urlsplit(run["results"][0]["locations"][0]["physicalLocation"]["artifactLocation"]["uri"])
        assert (uri.scheme, unquote_to_bytes(uri.path).decode()) == ("", "long.gguf")
        assert run["invocations"][0]["executionSuccessful"]


def test_sarif_gives_a_remote_model_a_relative_location(ggufkit, check, tmp_path):
    """GitHub rejects a report that has a location with another scheme than the checkout's."""
    with serve(tmp_path) as server:
        names = [f"{server.url}/long.gguf", f"{server.url}/absent.gguf"]
        (run,) = json.loads(ggufkit("check", *names, "--format", "sarif", env=server.env(), status=2).stdout)["runs"]
    entries = [*run["results"], *run["invocations"][0]["toolExecutionNotifications"]]
    for name, entry in zip(names, entries, strict=True):
        uri = entry["locations"][0]["physicalLocation"]["artifactLocation"]["uri"]
        assert uri == name.replace("://", "/").replace(":", "%3A")
        assert name in entry["message"]["text"]


@pytest.mark.parametrize("strict", [False, True])
def test_junit(check, strict):
    root = ElementTree.fromstring(check(*NAMES, "--format", "junit", *["--strict"] * strict))
    for element in root, *root:
        for attribute, tag in ("tests", "testcase"), ("failures", "failure"), ("errors", "error"):
            assert int(element.get(attribute)) == len(element.findall(f".//{tag}"))
    good, bad, long, absent = ({case.get("name"): [part.tag for part in case] for case in suite} for suite in root)
    assert good == {"check": []}
    assert bad["unknown-type"] == ["failure"]
    assert long == {"trailing-bytes": ["failure" if strict else "system-out"]}
    assert absent == {"check": ["error"]}
    assert root[1].get("name") == "a <&\"'>]]> {0} [x](y) %41#?:\\x01\\x1b[0m\\n\\xff\\ufffe\u00e9"
    assert root[1].find("testcase[@name='unknown-type']/failure").text.count("unknown type id 99") == 25
