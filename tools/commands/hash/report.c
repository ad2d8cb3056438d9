#include "tools/commands/hash/report.h"

#include "libgguf/base/checked.h"
#include "tools/cli/json.h"
#include "tools/cli/options.h"
#include "tools/cli/print.h"

static const char *const scopes[] = {[GK_DIGEST_TENSOR] = "tensor",
                                     [GK_DIGEST_SHARD] = "shard",
                                     [GK_DIGEST_METADATA] = "metadata",
                                     [GK_DIGEST_MODEL] = "model"};

static const char *const verdicts[] = {[GK_DIGEST_UNCHECKED] = "unchecked",
                                       [GK_DIGEST_MATCHES] = "matches",
                                       [GK_DIGEST_DIFFERS] = "differs",
                                       [GK_DIGEST_MISSING] = "missing",
                                       [GK_DIGEST_EXTRA] = "extra"};

static void print_verdict(const gk_digest *digest)
{
    printf("%-9s  %-8s  ", verdicts[digest->verdict], scopes[digest->scope]);
    cli_print_padded(stdout, digest->tensor ? digest->tensor : digest->path, 0);
    if (digest->verdict == GK_DIGEST_EXTRA)
        puts("  (not in the manifest)");
    else if (digest->verdict == GK_DIGEST_MISSING)
        printf("  (%s: not in the model)\n", digest->algorithm);
    else if (digest->verdict == GK_DIGEST_UNCHECKED)
        printf("  (%s: nothing says where it would start in the model)\n", digest->algorithm);
    else if (digest->found)
        printf("  (%s: expected %s, found %s)\n", digest->algorithm, digest->expected, digest->found);
    else
        printf("  (%s: the tensors in its place do not give %s)\n", digest->algorithm, digest->expected);
}

void hash_print_verdicts(const gk_digests *digests, const char *path)
{
    size_t counts[GK_COUNT_OF(verdicts)] = {0};
    bool covers_metadata = false;
    const gk_digest *digest;
    for (size_t i = 0; (digest = gk_digests_get(digests, i)); i++) {
        counts[digest->verdict]++;
        covers_metadata |= digest->scope == GK_DIGEST_METADATA;
        if (digest->verdict != GK_DIGEST_MATCHES)
            print_verdict(digest);
    }
    cli_print_padded(stdout, path, 0);
    printf(": %s: %s matching", gk_digests_match(digests) ? "OK" : "FAILED",
           cli_grouped(counts[GK_DIGEST_MATCHES]).text);
    for (size_t verdict = 0; verdict < GK_COUNT_OF(verdicts); verdict++)
        if (counts[verdict] && verdict != GK_DIGEST_MATCHES)
            printf(", %s %s", cli_grouped(counts[verdict]).text,
                   verdict == GK_DIGEST_DIFFERS ? "differing" : verdicts[verdict]);
    puts(covers_metadata ? "" : "; the metadata was not checked");
}

int hash_print_json(const gk_digests *digests, bool with_verdicts)
{
    cli_json_begin();
    if (with_verdicts)
        printf(",\n  \"verified\": %s", cli_json_bool(gk_digests_match(digests)));
    cli_json_open("digests", '[');
    const gk_digest *digest;
    for (size_t i = 0; (digest = gk_digests_get(digests, i)); i++) {
        cli_json_entry();
        printf("{\"scope\": \"%s\"", scopes[digest->scope]);
        cli_json_put(", \"algorithm\": ", cli_json_string_or_null(digest->algorithm));
        cli_json_put(", \"path\": ", cli_json_string(digest->path));
        cli_json_put(", \"tensor\": ", cli_json_string_or_null(digest->tensor));
        cli_json_put(", \"digest\": ", cli_json_string_or_null(digest->found));
        if (with_verdicts) {
            cli_json_put(", \"expected\": ", cli_json_string_or_null(digest->expected));
            printf(", \"verdict\": \"%s\"", verdicts[digest->verdict]);
        }
        putchar('}');
    }
    cli_json_close(']');
    return cli_json_end(CLI_EXIT_OK);
}
