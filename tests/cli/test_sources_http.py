"""Models at URLs, on servers that the tests start. The same command on the local file is the standard."""

import functools
import gzip
import os
import shutil
import signal
import ssl
import subprocess
import time

import pytest

from support.checkpoints import make_checkpoint
from support.container import F16, Hole, Kind, Tensor, write_shards
from support.models import Llama, make_model
from support.server import Reply, redirect, serve

MODEL = make_model(Llama())
AT_ONCE = {"Retry-After": "0"}


@pytest.fixture
def server(tmp_path):
    MODEL.write(tmp_path / "m.gguf")
    with serve(tmp_path) as server:
        yield server


@pytest.fixture
def run(ggufkit, server):
    return functools.partial(ggufkit, env=server.env())


def same(run, server, name="m.gguf", **options):
    """Compares every key and weight with those of the local model."""
    return run("diff", server.folder / "m.gguf", f"{server.url}/{name}", **options)


@pytest.mark.parametrize(
    "command",
    [["inspect"], ["check", "--deep"], ["layout"], ["place", "--device", "A=1G"], ["hash", "--sha256"]],
    ids=lambda command: command[0],
)
def test_a_command_says_what_it_says_of_the_local_file(run, server, command):
    expected = run(*command, server.folder / "m.gguf", "--json").stdout.replace(str(server.folder), server.url)
    assert run(*command, f"{server.url}/m.gguf", "--json").stdout == expected


@pytest.mark.parametrize("command", [["inspect"], ["check"], ["layout"], ["place"]], ids=lambda command: command[0])
def test_little_but_the_header_is_fetched(run, server, command):
    model = make_model(Llama()).set("general.description", Kind.STRING, "x" * 70_000)
    for number in range(43):
        model.set(f"filler.{number}", Kind.STRING, "x" * 100_000)
    model.tensors.append(Tensor("big", F16, (1 << 16, 1 << 16), Hole(8 << 30)))
    model.write(server.folder / "big.gguf")
    assert run(*command, f"{server.url}/big.gguf", status=None).returncode < 2
    assert len(model.header()) <= server.sent <= len(model.header()) + (1 << 20)
    assert len(server.log) <= 10
    assert len({request.port for request in server.log}) == 1


def test_bulk_reading_takes_few_requests_and_one_redirect(run, server):
    path = make_model(Llama(width=1024, ffn=4096, layers=3)).write(server.folder / "big.gguf")
    server.script = lambda request: redirect("/big.gguf") if request.path == "/latest" else None
    run("quantize", f"{server.url}/latest", server.folder / "a.gguf", "Q8_0", "--threads", 4)
    run("quantize", path, server.folder / "b.gguf", "Q8_0")
    assert (server.folder / "a.gguf").read_bytes() == (server.folder / "b.gguf").read_bytes()
    assert [request.path for request in server.log].count("/latest") == 2  # at the start, and before publishing
    assert server.sent < 1.25 * path.stat().st_size
    assert len(server.log) < (path.stat().st_size >> 19) / 2  # half the number of tiles
    assert len({request.port for request in server.log}) <= 8


QUIRKS = {
    "ignores-ranges": lambda request: Reply(ranges=False),
    "no-length": lambda request: Reply(ranges=False, chunked=True),
    "stops-honouring-ranges": lambda request: Reply(ranges=request.number < 2),
    "chunked-ranges": lambda request: Reply(chunked=True),
    "short-ranges": lambda request: Reply(most=50_000),
    "no-etag": lambda request: Reply(headers={"ETag": None}),
    "drops": lambda request: Reply(drop_after=40_000),
    "drops-and-ignores": lambda request: Reply(ranges=False, drop_after=(request.number + 1) * 700_000),
    "drops-with-no-length": lambda request: Reply(ranges=False, chunked=True, drop_after=(request.number + 1) << 20),
    "drops-at-once": lambda request: Reply(drop_after=0 if request.number in (0, 3) else None),
    "429": lambda request: Reply(429, headers=AT_ONCE) if request.number in (0, 1, 4) else None,
    "503": lambda request: Reply(503) if request.number in (0, 3) else None,
}


@pytest.mark.parametrize("quirk", QUIRKS)
def test_a_quirky_server_gives_the_right_bytes(run, server, quirk):
    server.script = QUIRKS[quirk]
    same(run, server)
    assert [path.name for path in server.folder.iterdir()] == ["m.gguf"]  # it is also TMPDIR


@pytest.mark.parametrize("quirk", ["drops", "ignores-ranges", "no-length"])
def test_no_byte_is_fetched_twice(run, server, quirk):
    server.script = QUIRKS[quirk]
    run("hash", f"{server.url}/m.gguf")
    assert server.sent == (server.folder / "m.gguf").stat().st_size


def test_inspect_leaves_a_server_that_ignores_ranges_after_the_header(run, server):
    model = make_model(Llama())
    model.tensors.append(Tensor("big", F16, (1 << 16, 1 << 16), Hole(8 << 30)))
    model.write(server.folder / "big.gguf")
    server.script = QUIRKS["ignores-ranges"]
    run("inspect", f"{server.url}/big.gguf")
    assert server.sent < 64 << 20  # the sockets' buffers take some


def test_a_download_that_cannot_be_kept_says_where(run, server):
    server.script = QUIRKS["ignores-ranges"]
    error = same(run, server, status=2, env=server.env(TMPDIR=str(server.folder / "absent"))).stderr
    assert "ignores ranges" in error
    assert "absent (TMPDIR)" in error


@pytest.mark.parametrize("status", [301, 302, 303, 307, 308])
def test_redirects_are_followed(run, server, status):
    with serve(server.folder) as other:
        hops = {"/a/b": redirect("c?x=1", status), "/a/c": redirect(f"{other.url}/m.gguf", status)}
        server.script = lambda request: hops[request.path]
        same(run, server, "a/b")
    assert len(server.log) == 2


def test_a_signed_url_that_expires_is_asked_for_again(run, server):
    def script(request):
        if request.path == "/latest":
            return redirect(f"/m.gguf?signed={request.number}")
        return Reply(403) if request.target.endswith("=0") and request.number > 2 else None

    server.script = script
    same(run, server, "latest")
    assert [request.path for request in server.log].count("/latest") > 1


REFUSALS = {
    "401": (Reply(401), "HTTP 401: the server wants valid credentials", 1),
    "403": (Reply(403), "HTTP 403: access is forbidden", 1),
    "404": (Reply(404), "HTTP 404: no such file", 1),
    "429": (Reply(429, headers=AT_ONCE), "HTTP 429: too many requests (tried 4 times)", 4),
    "429-long": (Reply(429, headers={"Retry-After": "3600"}), "left alone for 3600 s", 1),
    "429-date": (Reply(429, headers={"Retry-After": "Fri, 31 Dec 2100 23:59:59 GMT"}), "left alone for", 1),
    "429-limit": (Reply(429, headers={"ratelimit": '"a";r=9;t=1, "api"; r=0; t=900', **AT_ONCE}), "alone for 901 s", 1),
    "429-in-limit": (Reply(429, headers={"RateLimit": '"api";r=10;t=900', **AT_ONCE}), "(tried 4 times)", 4),
    "500-at-limit": (Reply(500, headers={"RateLimit": '"api";r=0;t=900', **AT_ONCE}), "(tried 4 times)", 4),
    "500": (Reply(500, headers=AT_ONCE), "HTTP 500: the server failed (tried 4 times)", 4),
    "204": (Reply(204), "HTTP 204", 1),
    "loop": (redirect("/m.gguf?key=SECRET"), "redirects more than 10 times", 11),
    "nowhere": (Reply(302), "redirects to nowhere", 1),
    "scheme": (redirect("file:///absent.gguf"), "no valid https:// or http:// URL", 1),
    "range": (Reply(headers={"Content-Range": "bytes 5-9/99"}), "Content-Range", 1),
    "page": (Reply(200, b"<!DOCTYPE html><title>Sign in</title>"), "HTML", 1),
    "pointer": (Reply(200, b"version https://git-lfs.github.com/spec/v1\n"), "Git LFS", 1),
    "empty": (Reply(416, headers={"Content-Range": "bytes */0"}), "the file is empty", 1),
}


@pytest.mark.parametrize("name", REFUSALS)
def test_a_refusal_is_named_without_the_urls_secrets(run, server, name):
    """The hub has another scheme here, so that the server is not taken for it."""
    reply, words, n_requests = REFUSALS[name]
    server.script = lambda request: reply
    url = server.url.replace("//", "//me:SECRET@") + "/m.gguf?key=SECRET"
    error = run("inspect", url, status=2, env=server.env(HF_ENDPOINT=server.url.replace("http", "https"))).stderr
    assert f"{server.url}/m.gguf: " in error
    assert words in error
    assert "SECRET" not in error
    assert len(server.log) == n_requests


def test_credentials_and_queries_are_sent_and_never_shown(run, server):
    write_shards(MODEL.split(2), server.folder / "m")
    url = server.url.replace("//", "//me:SECRET@") + "/m-00002-of-00002.gguf?key=SECRET#SECRET"
    manifest, output = server.folder / "manifest", server.folder / "out.gguf"
    commands = [["inspect"], ["layout"], ["place"], ["hash", "--manifest", manifest, "--force"], ["diff", url]]
    commands += [["hash", "--verify", manifest], ["quantize", output, "Q8_0", "--force"]]
    commands = [command + json for command in commands for json in ([], ["--json"])]
    for name, *options in commands + [["check", "--format", name] for name in ("text", "json", "sarif", "junit")]:
        result = run(name, url, *options)
        assert "SECRET" not in result.stdout + result.stderr
    assert b"SECRET" not in manifest.read_bytes() + output.read_bytes()
    assert {(request.target.partition("?")[2], request.headers["Authorization"]) for request in server.log} == {
        ("key=SECRET", "Basic bWU6U0VDUkVU")
    }
    assert "SECRET" not in run("inspect", server.url.replace("//", "//me:SECRET/SECRET@"), status=2).stderr


@pytest.mark.parametrize("headers", [{"Retry-After": "1"}, {"RateLimit": '"resolvers";r=0;t=0'}])
def test_the_wait_that_a_server_asks_for_is_kept(run, server, headers):
    server.script = lambda request: Reply(429, headers=headers) if request.number == 0 else None
    started = time.monotonic()
    run("inspect", f"{server.url}/m.gguf")
    assert time.monotonic() - started >= 1


def test_a_stall_times_out_and_goes_on_from_there(run, server):
    server.script = lambda request: Reply(drop_after=1000, stall=True) if request.number == 0 else None
    same(run, server, env=server.env(HF_HUB_DOWNLOAD_TIMEOUT="0.5"))
    assert server.log[1].span.start == 1000


@pytest.mark.parametrize("trouble", [Reply(drop_after=9, stall=True), Reply(429, headers={"Retry-After": "200"})])
def test_a_signal_ends_a_wait(ggufkit, server, trouble):
    server.script = lambda request: trouble if 1 << 20 in request.span else None
    command = [ggufkit.path, "quantize", f"{server.url}/m.gguf", server.folder / "out.gguf", "Q8_0"]
    with subprocess.Popen(command, env=os.environ | server.env(), stderr=subprocess.PIPE, text=True) as process:
        try:
            assert server.stalled.wait(20) if trouble.stall else "trying again in 200 s" in process.stderr.readline()
            process.terminate()
            assert process.wait(10) == -signal.SIGTERM
        finally:
            process.kill()
        assert "cancelled" in process.stderr.read()  # so the signal was caught, and the run tidied up
    assert not (server.folder / "out.gguf").exists()


def test_the_commands_that_rewrite_take_urls_and_gzip(run, server):
    (server.folder / "m.gguf.gz").write_bytes(gzip.compress(MODEL.pack(), 1))
    run("split", f"{server.url}/m.gguf.gz", server.folder / "s", "--max-tensors", 11)
    run("merge", f"{server.url}/s-00001-of-00002.gguf", server.folder / "merged.gguf")
    run("edit", server.folder / "m.gguf.gz", server.folder / "a.gguf", "--set", "general.name=x")
    run("edit", server.folder / "m.gguf", server.folder / "b.gguf", "--set", "general.name=x")
    assert (server.folder / "merged.gguf").read_bytes() == MODEL.pack()
    assert (server.folder / "a.gguf").read_bytes() == (server.folder / "b.gguf").read_bytes()
    for name in f"{server.url}/m.gguf", server.folder / "m.gguf.gz":
        run("edit", name, "--in-place", "--set", "general.name=x", status=2)


@pytest.mark.parametrize(
    "change",
    [
        {"ETag": '"new"'},
        {"ETag": None, "Last-Modified": "Tue, 02 Jan 2024 00:00:00 GMT"},
        {"Content-Range": "bytes 0-9/9999999"},
    ],
    ids=["etag", "date", "size"],
)
def test_a_file_that_changes_midway_is_an_error(run, server, change):
    before = {"Last-Modified": "Mon, 01 Jan 2024 00:00:00 GMT"}
    server.script = lambda request: Reply(headers=change if request.span.start in range(1 << 19, 2 << 20) else before)
    error = run("quantize", f"{server.url}/m.gguf", server.folder / "out.gguf", "Q8_0", status=2).stderr
    assert "the file changed on the server" in error
    assert not (server.folder / "out.gguf").exists()


def test_a_weak_etag_does_not_hide_a_new_date(run, server):
    def script(request):
        day = 2 if request.number else 1
        return Reply(headers={"ETag": 'W/"1"', "Last-Modified": f"Mon, 0{day} Jan 2024 00:00:00 GMT"})

    server.script = script
    assert "the file changed on the server" in same(run, server, status=2).stderr


NOW = "Mon, 01 Jan 2024 00:00:00 GMT"
NO_VERSION = {
    "none": {"ETag": None},
    "weak": {"ETag": 'W/"1"'},
    "same-second": {"ETag": None, "Last-Modified": NOW, "Date": NOW},
}


@pytest.mark.parametrize("ranges", [True, False])
@pytest.mark.parametrize("kind", NO_VERSION)
def test_a_server_that_names_no_version_is_read_twice(run, server, kind, ranges):
    """The change keeps the file's size and its header, and comes once the changed byte has been sent."""
    path, output = server.folder / "m.gguf", server.folder / "out.gguf"
    server.script = lambda request: Reply(headers=NO_VERSION[kind], ranges=ranges)
    run("merge", f"{server.url}/m.gguf", output)
    assert output.read_bytes() == path.read_bytes()
    output.unlink()

    raw, at = bytearray(path.read_bytes()), path.stat().st_size // 2
    raw[at] ^= 1
    (changed := server.folder / "changed.gguf").write_bytes(raw)
    server.log.clear()

    def script(request):
        was_sent = any(at in earlier.span or not ranges for earlier in server.log[:-1])
        return Reply(headers=NO_VERSION[kind], ranges=ranges, file=changed if was_sent else path)

    server.script = script
    assert "the file changed on the server" in run("merge", f"{server.url}/m.gguf", output, status=2).stderr
    assert not output.exists()


@pytest.mark.parametrize("headers", [{}, {"ETag": None, "Last-Modified": NOW}], ids=["etag", "date"])
def test_a_server_that_names_a_version_is_read_once(run, server, headers):
    server.script = lambda request: Reply(headers=headers)
    run("merge", f"{server.url}/m.gguf", server.folder / "out.gguf")
    assert server.sent < 1.25 * (server.folder / "m.gguf").stat().st_size


def test_shards_of_two_versions_are_not_joined(run, server):
    """Each shard comes whole with its first answer, and both are replaced between the two."""

    def upload(seed):
        return write_shards(make_model(Llama(width=32, ffn=32, layers=1, seed=seed)).split(2), server.folder / "s")

    paths = upload(1)
    assert max(path.stat().st_size for path in paths) < 1 << 16
    server.script = lambda request: upload(2) and None if request.number == 1 else None
    error = run("merge", f"{server.url}/{paths[0].name}", server.folder / "out.gguf", status=2).stderr
    assert (paths[0].name in error, "the file changed on the server" in error) == (True, True)
    assert not (server.folder / "out.gguf").exists()


@pytest.mark.parametrize(
    ("name", "text"), [("config.json", "{}"), ("tokenizer_config.json", None), ("chat_template.jinja", "{{ a }}")]
)
def test_a_checkpoints_file_that_changes_goes_or_appears_is_an_error(run, server, name, text):
    path = make_checkpoint().write(server.folder / "checkpoint") / name
    command = ["convert", f"{server.url}/checkpoint", server.folder / "out.gguf"]
    run(*command)
    command[-1].unlink()
    server.log.clear()

    def script(request):
        if len(server.log) > 1 and server.log[-2].path.endswith(f"/{name}"):
            path.unlink(missing_ok=True) if text is None else path.write_text(text)

    server.script = script
    assert f"{name}: the file changed on the server" in run(*command, status=2).stderr
    assert not command[-1].exists()


def test_a_signed_url_that_expires_after_its_last_byte_loses_no_work(run, server):
    server.script = lambda request: Reply(403) if len(request.span) == 1 else None
    result = run("merge", f"{server.url}/m.gguf?SECRET", server.folder / "out.gguf")
    assert f"{server.url}/m.gguf: cannot ask whether it has changed since it was read: HTTP 403" in result.stderr
    assert (server.folder / "out.gguf").read_bytes() == MODEL.pack()


def test_shards_are_found_beside_a_url(run, server):
    paths = write_shards(MODEL.split(18), server.folder / "m")
    urls = [f"{server.url}/{path.name}" for path in paths]
    assert run("hash", urls[4], "--as", "m").stdout == run("hash", paths[0], "--as", "m").stdout
    assert len(run("check", *urls[:3]).stdout.splitlines()) == 1
    paths[17].unlink()
    assert "shard 18 of 18: the file is missing" in run("inspect", urls[0], status=2).stderr
    assert "[shard-missing]" in run("check", urls[0], status=1).stdout
    server.script = lambda request: Reply(403) if "00018-of" in request.path else None
    assert "shard 18 of 18: HTTP 403" in run("check", urls[0], status=2).stderr


def test_a_gzip_file_at_a_url(run, server):
    (server.folder / "m.gguf.gz").write_bytes(gzip.compress(MODEL.pack(), 1))
    run("inspect", f"{server.url}/m.gguf.gz")
    assert server.sent < 512 << 10
    same(run, server, "m.gguf.gz")


@pytest.mark.parametrize(
    ("etag", "changed"), [("strong", False), ("strong", True), ("weak", True), ("none", False), ("none", True)]
)
def test_resume_never_mixes_two_versions(run, server, etag, changed):
    """The server slows the first run, so that it saves, and then cuts it off. The change keeps the file's size."""
    model = make_model(Llama(layers=8))
    path, output = model.write(server.folder / "m.gguf"), server.folder / "out.gguf"
    headers = {"strong": {}, "weak": {"ETag": 'W/"1"'}, "none": {"ETag": None}}[etag]
    size = path.stat().st_size

    def slow_then_refuse(request):
        time.sleep(0.15)
        return Reply(403) if size * 3 // 4 in request.span else Reply(headers=headers)

    server.script = slow_then_refuse
    command = ["quantize", f"{server.url}/m.gguf", output, "Q8_0", "--resume", "--threads", 1]
    assert "its work is kept" in run(*command, status=2).stderr

    server.script = lambda request: Reply(headers=headers)
    server.log.clear()
    if changed:
        model.tensor("blk.0.attn_q.weight").put(0, 0.5)
        model.write(path)
        assert "has changed since the earlier run" in run(*command, status=2).stderr
        return
    run(*command)
    run("quantize", path, server.folder / "expected.gguf", "Q8_0")
    assert output.read_bytes() == (server.folder / "expected.gguf").read_bytes()
    assert (server.sent < size) == (etag == "strong")


@pytest.fixture
def tls_server(server):
    if not shutil.which("openssl"):
        pytest.skip("the openssl command is not installed")
    certificate, key = server.folder / "certificate.pem", server.folder / "key.pem"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=test"
    options = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run([*command.split(), *options], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    with serve(server.folder, context) as tls_server:
        yield tls_server


def test_tls(run, server, tls_server):
    variables = dict.fromkeys(["SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE"], "")
    env = tls_server.env(HF_TOKEN="hf_SECRET", **variables)
    assert "certificate is not trusted" in same(run, tls_server, env=env, status=2).stderr
    assert tls_server.log == []
    for variable in variables:
        trusting = env | {variable: str(server.folder / "certificate.pem")}
        same(run, tls_server, env=trusting)
    wrong_name = tls_server.url.replace("127.0.0.1", "localhost")
    assert "certificate is not trusted" in run("inspect", f"{wrong_name}/m.gguf", env=trusting, status=2).stderr

    tls_server.script = lambda request: redirect(f"{server.url}/m.gguf")
    assert "from https to plain http" in same(run, tls_server, env=trusting, status=2).stderr
    assert server.log == []


def test_a_proxy_is_used(run, server):
    with serve(server.folder) as proxy:
        same(run, server, env=server.env(http_proxy=proxy.url))
        assert (proxy.log[0].target, server.log) == (f"{server.url}/m.gguf", [])
        same(run, server, env=server.env(http_proxy=proxy.url, no_proxy="127.0.0.1"))
        assert server.log


def test_another_scheme_is_refused(run, server):
    assert "only https://, http:// and hf://" in run("inspect", server.url.replace("http", "s3"), status=2).stderr


def test_libcurl_is_loaded_only_for_a_url(run, server):
    env = server.env(LD_DEBUG="libs")
    assert "libcurl" not in run("inspect", server.folder / "m.gguf", env=env).stderr
    assert "libcurl" in run("inspect", f"{server.url}/m.gguf", env=env).stderr
