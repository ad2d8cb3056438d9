"""hf:// names, on a stand-in for the hub that redirects to a second server, as the real one does."""

import hashlib
import json
import re
from dataclasses import replace
from urllib.parse import unquote

import pytest

from support.checkpoints import make_checkpoint
from support.container import Kind, write_shards
from support.installed import Installation
from support.models import Llama, make_imatrix, make_model
from support.server import Reply, redirect, serve

OLD, NEW = "1" * 40, "2" * 40
TOKEN = "hf_SECRET"


def model_of(commit):
    return make_model(Llama(layers=1)).set("general.name", Kind.STRING, commit)


def sha256_of(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


class Hub:
    """The repository me/model, whose files are in a folder for each commit."""

    def __init__(self, ggufkit, server, storage):
        self.ggufkit, self.server, self.storage = ggufkit, server, storage
        self.refs = {"main": NEW, "v1": OLD, "refs/pr/7": OLD, "a/b": OLD, OLD: OLD, NEW: NEW}
        self.home = server.folder / "hf-home"
        self.redirects = True
        server.script = self.answer
        for commit in OLD, NEW:
            model_of(commit).write(self.path(commit, "m.gguf"))

    def path(self, commit, name):
        path = self.server.folder / commit / name
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def answer(self, request):
        match = re.fullmatch(r"(/api/\w+s|/\w+s|)/me/model/(?:revision|resolve)/([^/]+)/?(.*)", request.target)
        if not match:
            return Reply(401, headers={"X-Error-Code": "RepoNotFound"})
        commit = self.refs.get(match[2].replace("%2F", "/"))
        if not commit:
            return Reply(404, headers={"X-Error-Code": "RevisionNotFound"})
        folder = self.server.folder / commit
        if match[1].startswith("/api/"):
            files = [{"rfilename": str(path.relative_to(folder))} for path in sorted(folder.rglob("*.*"))]
            return Reply(200, json.dumps({"sha": commit, "siblings": files}).encode())
        file, headers = folder / unquote(match[3]), {"X-Repo-Commit": commit}
        if not file.is_file():
            return Reply(404, headers=headers | {"X-Error-Code": "EntryNotFound"})
        if not self.redirects:
            return Reply(file=file, headers=headers)
        headers["X-Linked-Etag"] = f'"{sha256_of(file)}"'
        return redirect(f"{self.storage.url}/{commit}/{match[3]}?signature=SECRET", **headers)

    def push_after_the_first_answer(self):
        def script(request):
            self.refs["main"] = NEW if request.number else OLD
            return self.answer(request)

        self.server.script = script

    def cache(self, commit, name, cache=None, ref="main", kind="models"):
        """Puts a file in the cache, as huggingface_hub does, and returns its blob."""
        folder = (cache or self.home / "hub") / f"{kind}--me--model"
        blob, link = folder / "blobs" / sha256_of(self.path(commit, name)), folder / "snapshots" / commit / name
        for path in blob, link, folder / "refs" / ref:
            path.parent.mkdir(parents=True, exist_ok=True)
        (folder / "refs" / ref).write_text(commit)
        blob.write_bytes(self.path(commit, name).read_bytes())
        link.symlink_to(f"../../blobs/{blob.name}")
        return blob

    def run(self, *args, status=0, **variables):
        result = self.ggufkit(*args, status=status, env=self.server.env(**variables))
        assert "SECRET" not in result.stdout + result.stderr
        return result

    def commit_of(self, name, **variables):
        return json.loads(self.run("inspect", name, "--json", **variables).stdout)["metadata"]["general.name"]

    def error(self, name, **variables):
        return self.run("inspect", name, status=2, **variables).stderr


@pytest.fixture
def hub(ggufkit, tmp_path):
    with serve(tmp_path) as server, serve(tmp_path) as storage:
        yield Hub(ggufkit, server, storage)


@pytest.mark.parametrize("file", ["/m.gguf", "/", ""])
@pytest.mark.parametrize("revision", ["", "@v1", "@refs/pr/7", "@a%2Fb", f"@{OLD}"])
def test_a_name_finds_its_revision(hub, revision, file):
    assert hub.commit_of(f"hf://me/model{revision}{file}") == (OLD if revision else NEW)


def test_odd_file_names(hub):
    model_of("odd").write(hub.path(NEW, "a b/é+%20.gguf"))
    assert hub.commit_of("hf://me/model/a b/é+%20.gguf", HF_ENDPOINT=f"{hub.server.url}/") == "odd"


@pytest.mark.parametrize("kind", ["models", "datasets", "spaces", "kernels"])
def test_each_kind_of_repository_is_where_huggingface_hub_has_it(hub, kind):
    client = pytest.importorskip("huggingface_hub", reason="huggingface_hub is not installed")
    assert hub.commit_of(f"hf://{kind}/me/model") == NEW
    url = client.hf_hub_url("me/model", "m.gguf", repo_type=kind[:-1], revision=NEW, endpoint=hub.server.url)
    assert [request.target for request in hub.server.log] == [
        f"/api/{kind}/me/model/revision/main",
        url.removeprefix(hub.server.url),
    ]
    blob = hub.cache(OLD, "m.gguf", kind=kind)
    assert blob.samefile(client.try_to_load_from_cache("me/model", "m.gguf", hub.home / "hub", repo_type=kind[:-1]))
    assert hub.commit_of(f"hf://{kind}/me/model/m.gguf", HF_HUB_OFFLINE="1") == OLD


def test_a_file_in_a_bucket(hub):
    files = {"/buckets/me/b/resolve/a%2Fm.gguf": redirect(f"{hub.storage.url}/{NEW}/m.gguf")}
    hub.server.script = lambda request: files.get(request.target)
    assert hub.commit_of("hf://buckets/me/b/a/m.gguf") == NEW
    assert "no revisions" in hub.error("hf://buckets/me/b@main/a/m.gguf")
    assert "name the file" in hub.error("hf://buckets/me/b")


def test_a_models_companions_are_not_models(hub):
    names = ["mmproj-m-f16", "m.imatrix", "mtp-m", "dflash-m", "eagle3-m", "m-dspark-q8"]
    for name in [*names, "projector/mmproj"]:
        model_of(name).write(hub.path(NEW, f"{name}.gguf"))
    hub.path(NEW, "m.gguf").rename(hub.path(NEW, "with-imatrix/m.gguf"))
    assert hub.commit_of("hf://me/model") == NEW
    assert hub.commit_of("hf://me/model/projector/") == "projector/mmproj"


def test_a_repository_needs_a_file_only_if_it_has_several_models(hub):
    hub.path(NEW, "m.gguf").rename(hub.path(NEW, "model.safetensors"))
    assert "has no GGUF file; 'ggufkit convert'" in hub.error("hf://me/model")
    shards = write_shards(model_of("shards").split(3), hub.path(NEW, "Q8/m"))
    hub.run("diff", "hf://me/model", shards[0])
    model_of("single").write(hub.path(NEW, "m.gguf"))
    assert "has 2 models, so name one: Q8/m-00001-of-00003.gguf, m.gguf\n" in hub.error("hf://me/model")
    assert hub.commit_of("hf://me/model/Q8/") == "shards"
    for number in range(200):
        hub.path(NEW, f"model-number-{number}.gguf").touch()
    assert re.search(r"has 202 models, so name one: Q8.*\.gguf, \.\.\.\n", hub.error("hf://me/model"))


@pytest.mark.parametrize("redirects", [True, False])
@pytest.mark.parametrize("file", ["", "/s-00001-of-00002.gguf"])
def test_shards_are_all_of_one_commit(hub, file, redirects):
    paths = [write_shards(make_model(Llama(seed=int(c[0]))).split(2), hub.path(c, "s"))[0] for c in (OLD, NEW)]
    hub.path(OLD, "m.gguf").unlink()
    hub.redirects = redirects
    hub.push_after_the_first_answer()
    hub.run("diff", f"hf://me/model{file}", paths[0])


def test_a_checkpoint_is_all_of_one_commit(hub, tmp_path):
    for commit in OLD, NEW:
        make_checkpoint(rope_theta=1000.0 * int(commit[0])).write(tmp_path / commit, shards=2)
    hub.push_after_the_first_answer()
    hub.run("convert", "hf://me/model", tmp_path / "a.gguf")
    hub.run("convert", f"hf://me/model@{OLD}", tmp_path / "b.gguf")
    hub.run("convert", "hf://me/model", tmp_path / "c.gguf")
    assert sha256_of(tmp_path / "a.gguf") == sha256_of(tmp_path / "b.gguf") != sha256_of(tmp_path / "c.gguf")


@pytest.mark.parametrize("has_api", [True, False])
def test_a_mirror_that_names_no_commit_with_its_files(hub, has_api):
    """The branch moves after the first answer, so that answer must not be used with a later one."""

    def script(request):
        hub.refs["main"] = NEW if request.number else OLD
        reply = hub.answer(request) if has_api or "/api/" not in request.path else Reply(404)
        return replace(reply, headers={"ETag": None} if has_api else {})

    hub.redirects, hub.server.script = False, script
    hub.cache(OLD, "m.gguf")
    result = hub.run("diff", "hf://me/model/m.gguf", hub.path(NEW, "m.gguf"), status=0 if has_api else 2)
    assert has_api or "the file changed on the server" in result.stderr


def test_a_file_that_is_missing_pins_the_commit_too(hub):
    model_of(NEW).write(hub.path(NEW, "later.gguf"))
    hub.push_after_the_first_answer()
    hub.run("check", "hf://me/model/later.gguf", "hf://me/model/m.gguf", status=2)
    assert [request.path for request in hub.server.log][1:] == [f"/me/model/resolve/{OLD}/m.gguf"]


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("me/other/m.gguf", "HTTP 401: there is no such repository"),
        ("me/other", "the repository cannot be listed: HTTP 401"),
        ("me/model@v9/m.gguf", "no such revision"),
        ("me/model/absent.gguf", "HTTP 404: no such file"),
        *((name, "has the form hf://owner/name") for name in ["", "me", "../x/m.gguf", "me/model@", "me/a b"]),
        *((f"me/model@{revision}/m.gguf", "has the form") for revision in ["..", "..%2F..", "a%00", "x" * 300]),
        ("me/model/../m.gguf", "no '.', '..'"),
        ("me/model/" + "x" * 2000, "under 1024 bytes"),
    ],
    ids=lambda text: text[:24],
)
def test_a_wrong_name_is_explained(hub, name, words):
    assert words in hub.error(f"hf://{name}")


def test_a_refusal_says_what_to_do(hub):
    hub.server.script = lambda request: Reply(401)
    assert "set HF_TOKEN" in hub.error("hf://me/model/m.gguf")
    assert "refused the token" in hub.error("hf://me/model/m.gguf", HF_TOKEN=TOKEN)
    hub.server.script = lambda request: Reply(403, headers={"X-Error-Code": "GatedRepo"})
    assert "accept its terms" in hub.error("hf://me/model/m.gguf", HF_TOKEN=TOKEN)
    hub.server.script = lambda request: Reply(200, b"<html>")
    assert "no list of files" in hub.error("hf://me/model")


def tokens(server):
    return {request.headers.get("Authorization") for request in server.log}


@pytest.mark.parametrize("elsewhere", ["port", "host"])
def test_the_token_goes_to_the_hub_alone(hub, elsewhere):
    other = hub.storage.url if elsewhere == "port" else hub.server.url.replace("127.0.0.1", "localhost")
    hops = {
        "/me/model/resolve/main/m.gguf": redirect("/renamed", X_Repo_Commit=NEW),
        "/renamed": redirect(f"{other}/{NEW}/m.gguf"),
    }
    hub.server.script = lambda request: hops.get(request.path)
    hub.run("hash", "hf://me/model/m.gguf", HF_TOKEN=TOKEN)
    hub.run("hash", f"{other}/{NEW}/m.gguf", HF_TOKEN=TOKEN)
    seen = {(r.path in hops, r.headers.get("Authorization")) for r in hub.server.log + hub.storage.log}
    assert seen == {(True, f"Bearer {TOKEN}"), (False, None)}


@pytest.mark.parametrize("saved", [TOKEN.encode(), f"\ufeff{TOKEN} \r\n".encode(), f"{TOKEN}\r\n".encode("utf-16")])
def test_the_saved_token_is_used_unless_another_is_set(hub, saved):
    hub.home.mkdir()
    (hub.home / "token").write_bytes(saved)
    for variables, expected in [
        ({}, f"Bearer {TOKEN}"),
        ({"HF_TOKEN": " other\r\n"}, "Bearer other"),
        ({"HF_HOME": str(hub.home / "absent"), "HF_TOKEN_PATH": str(hub.home / "token")}, f"Bearer {TOKEN}"),
        ({"HF_HUB_DISABLE_IMPLICIT_TOKEN": "1"}, None),
    ]:
        hub.server.log.clear()
        hub.commit_of("hf://me/model", **variables)
        assert tokens(hub.server) == {expected}
    assert tokens(hub.storage) == {None}


def test_bad_settings_are_refused(hub):
    assert "HF_TOKEN: a token is one word" in hub.error("hf://me/model", HF_TOKEN=f"{TOKEN}\r\nHost: x")
    assert "HF_HUB_DOWNLOAD_TIMEOUT: 'soon'" in hub.error("hf://me/model", HF_HUB_DOWNLOAD_TIMEOUT="soon")
    assert "HF_ENDPOINT: " in hub.error("hf://me/model", HF_ENDPOINT=hub.server.url.removeprefix("http://"))
    assert hub.server.log == []


@pytest.mark.parametrize(
    ("variable", "value", "cache"),
    [
        ("HF_HOME", "~/x", "x/hub"),
        ("HF_HUB_CACHE", "~/x", "x"),
        ("XDG_CACHE_HOME", "~/x", "x/huggingface/hub"),
        ("XDG_CACHE_HOME", "", ".cache/huggingface/hub"),
    ],
)
def test_a_cached_file_of_a_named_commit_needs_no_request(hub, tmp_path, variable, value, cache):
    hub.cache(OLD, "m.gguf", tmp_path / cache)
    variables = {"HOME": str(tmp_path), "HF_HOME": "", variable: value}
    assert hub.commit_of(f"hf://me/model@{OLD}/m.gguf", **variables) == OLD
    assert hub.server.log == []


@pytest.mark.parametrize("file", ["/m.gguf", ""])
def test_a_branch_that_has_moved_is_not_read_from_the_cache(hub, file):
    hub.cache(OLD, "m.gguf")
    assert hub.commit_of(f"hf://me/model{file}") == NEW


@pytest.mark.parametrize("cached", [NEW, OLD])
def test_the_cache_serves_a_file_that_the_hub_confirms(hub, cached):
    """The older commit has the same file."""
    model_of(NEW).write(hub.path(OLD, "m.gguf"))
    hub.cache(cached, "m.gguf")
    assert hub.run("diff", "hf://me/model/m.gguf", hub.path(NEW, "m.gguf")).stderr == ""
    assert hub.storage.sent <= 1 << 16


@pytest.mark.parametrize("file", ["/m.gguf", ""])
@pytest.mark.parametrize("trouble", ["failing", "hanging-up", "offline"])
def test_the_cache_stands_in_for_the_hub_and_says_so(hub, trouble, file):
    hub.cache(OLD, "m.gguf")
    down = Reply(503, headers={"Retry-After": "0"})
    hub.server.script = lambda request: Reply(hangs_up=True) if trouble == "hanging-up" else down
    variables = {"HF_HUB_OFFLINE": str(int(trouble == "offline"))}
    (warning,) = hub.run("diff", f"hf://me/model{file}", hub.path(OLD, "m.gguf"), **variables).stderr.splitlines()
    assert f"hf://me/model: using commit {OLD} from the cache" in warning
    assert ("HF_HUB_OFFLINE is set" if trouble == "offline" else "the hub cannot be reached") in warning


def test_an_old_commit_does_not_stand_in_while_the_hub_answers(hub):
    hub.cache(OLD, "m.gguf")
    hub.storage.script = lambda request: Reply(503, headers={"Retry-After": "0"})
    assert "HTTP 503" in hub.error("hf://me/model/m.gguf")
    hub.cache(NEW, "m.gguf", ref="other")
    assert hub.commit_of("hf://me/model/m.gguf") == NEW
    hub.server.script = lambda request: Reply(401)
    assert "HF_HUB_OFFLINE=1" in hub.error("hf://me/model/m.gguf")


def test_without_the_hub_a_set_of_shards_is_not_made_up_from_two_commits(hub):
    first, _ = (write_shards(model_of(commit).split(2), hub.path(commit, "s"))[0] for commit in (OLD, NEW))
    hub.cache(NEW, "s-00002-of-00002.gguf")
    hub.cache(OLD, first.name)
    hub.server.script = lambda request: Reply(503, headers={"Retry-After": "0"}) if request.number < 4 else None
    assert "not in the cache" in hub.error(f"hf://me/model/{first.name}").splitlines()[-1]


def test_the_cache_is_the_one_that_huggingface_hub_writes(hub):
    client = pytest.importorskip("huggingface_hub", reason="huggingface_hub is not installed")
    blob = hub.cache(OLD, "m.gguf", ref="refs/pr/7")
    found = client.try_to_load_from_cache("me/model", "m.gguf", hub.home / "hub", "refs/pr/7")
    assert blob.samefile(found)
    assert hub.commit_of("hf://me/model@refs/pr/7/m.gguf", HF_HUB_OFFLINE="1") == OLD


def test_shards_that_the_cache_lacks_are_of_its_commit(hub):
    first = write_shards(model_of(OLD).split(2), hub.path(OLD, "s"))[0]
    hub.cache(OLD, first.name)
    hub.push_after_the_first_answer()
    hub.run("diff", f"hf://me/model/{first.name}", first)
    assert [request.path for request in hub.server.log][1:] == [f"/me/model/resolve/{OLD}/s-00002-of-00002.gguf"]


@pytest.mark.parametrize("word", ["1", "True"])
def test_offline_there_is_only_the_cache(hub, word):
    for name in "hf://me/model", "hf://me/model/m.gguf":
        assert "not in the cache" in hub.error(name, HF_HUB_OFFLINE=word)
    hub.cache(OLD, "m.gguf")
    assert hub.commit_of("hf://me/model", HF_HUB_OFFLINE=word) == OLD
    assert hub.commit_of(f"hf://me/model@{OLD}/m.gguf", HF_HUB_OFFLINE=word) == OLD
    assert hub.server.log == []


def test_the_output_may_not_be_the_cached_input(hub):
    blob = hub.cache(NEW, "m.gguf")
    assert (
        "same file as the input"
        in hub.run("quantize", "hf://me/model/m.gguf", blob, "Q8_0", "--force", status=2).stderr
    )
    assert blob.read_bytes() == model_of(NEW).pack()


def test_an_imatrix_and_a_donor_may_be_remote(hub, tmp_path):
    model, donor = hub.path(NEW, "m.gguf"), hub.path(NEW, "donor.gguf")
    imatrix = make_imatrix(model_of(NEW)).write(hub.path(NEW, "imatrix.gguf"))
    hub.run("quantize", model, donor, "Q5_0")
    hub.run("quantize", model, tmp_path / "a.gguf", "Q8_0", "--imatrix", imatrix, "--recipe", donor)
    options = ["--imatrix", f"{hub.storage.url}/{NEW}/imatrix.gguf?SECRET", "--recipe", "hf://me/model/donor.gguf"]
    hub.run("quantize", model, tmp_path / "b.gguf", "Q8_0", *options)
    assert (tmp_path / "a.gguf").read_bytes() == (tmp_path / "b.gguf").read_bytes()
    for option, name in ("--imatrix", imatrix.name), ("--recipe", donor.name):
        command = ["quantize", model, hub.cache(NEW, name), "Q8_0", "--force", option]
        assert "same file as the input" in hub.run(*command, f"hf://me/model/{name}", status=2).stderr
        assert "HTTP 404" in hub.run(*command, f"{hub.storage.url}/absent?SECRET", status=2).stderr


CALLER = r"""
#include <ggufkit/transport.h>
#include <stdio.h>

static void warn(void *context, const char *message)
{
    (void)context;
    printf("warning: %s\n", message);
}

static bool is_cancelled(void *context)
{
    return *(bool *)context;
}

static void print_name(const gk_transport *transport)
{
    gk_model *model;
    gk_error err;
    gk_string name;
    if (gk_model_open_with("hf://me/model/m.gguf", transport, &model, &err) != GK_OK)
        puts(err.status == GK_ERR_CANCELLED ? "cancelled" : err.message);
    else if (gk_value_string(gk_model_find_value(model, "general.name"), &name))
        printf("%.*s\n", (int)name.length, name.data);
    gk_model_close(model);
}

int main(void)
{
    bool cancelled = false;
    const gk_http_options options = {sizeof options, "hf_OWN", warn, is_cancelled, &cancelled};
    gk_transport *first, *second;
    if (gk_transport_http(&options, &first, NULL) != GK_OK || gk_transport_http(NULL, &second, NULL) != GK_OK)
        return 1;
    print_name(first);
    print_name(second);
    print_name(first);
    cancelled = true;
    print_name(first);
    print_name(second);
    gk_transport_http_free(first);
    gk_transport_http_free(second);
    return 0;
}
"""


def test_a_programs_transports_share_nothing_and_print_nothing(ggufkit, hub, tmp_path):
    (tmp_path / "caller.c").write_text(CALLER)
    caller = Installation.staged(ggufkit, tmp_path / "stage").build(tmp_path / "caller.c", tmp_path)
    hub.push_after_the_first_answer()
    result = caller(env=hub.server.env(HF_TOKEN=TOKEN))
    assert (result.stdout.split(), result.stderr) == ([OLD, NEW, OLD, "cancelled", NEW], "")
    tokens = [request.headers["Authorization"].removeprefix("Bearer ") for request in hub.server.log]
    assert tokens == ["hf_OWN", TOKEN, "hf_OWN", TOKEN]

    hub.cache(OLD, "m.gguf")
    result = caller(env=hub.server.env(HF_HUB_OFFLINE="1"))
    warning, *names = result.stdout.splitlines()
    assert f"warning: hf://me/model: using commit {OLD} from the cache" in warning
    assert (names, result.stderr) == ([OLD] * 5, "")
