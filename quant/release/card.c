/* Writes the model card: the hub's YAML, and then Markdown. Text from the source is escaped, and a path is cut to its
 * last part. */
#include "libgguf/base/checked.h"
#include "libgguf/base/shell.h"
#include "libgguf/remote/hub_name.h"
#include "quant/release/release.h"

#include <ggufkit/place.h>

#include <ctype.h>
#include <inttypes.h>
#include <strings.h>

#define HUB "https://huggingface.co/"
#define LOWER_CASE "abcdefghijklmnopqrstuvwxyz"
#define PLACEHOLDER "OWNER/REPOSITORY"

enum {
    CONTEXT_TOKENS = 4096, /* for the memory that the table gives */
    TEXT_BYTES = 512,
};

typedef struct text {
    char text[TEXT_BYTES];
} text;

typedef struct card {
    gk_release *r;
    FILE *out;
    gk_hub_name hub; /* the source's; its `owner` is empty if it is not on the hub */
    char commit[41];
    text source;                          /* the name to show for any other */
    gk_model *model;                      /* one of the release's, whose keys have any overrides */
    const gk_item *models[GK_MOST_ITEMS]; /* the largest first */
    size_t n_models;
} card;

/* ---- Text ---- */

static text escaped(gk_string from)
{
    text out;
    gk_escape(out.text, sizeof out.text, from.data ? from.data : "", from.length);
    return out;
}

static text value_of(const card *c, const char *key)
{
    const gk_value *found = gk_model_find_value(c->model, key);
    gk_value value = found ? *found : (gk_value){0};
    gk_string string = {0};
    void *storage;
    if (gk_value_scrub(c->model, key, &value, &storage, NULL) == GK_OK)
        gk_value_string(&value, &string);
    const text out = escaped(string);
    free(storage);
    return out;
}

static text last_part(const char *path)
{
    return escaped(gk_last_part(gk_text_of(path)));
}

static bool consists_of(const char *word, const char *characters)
{
    return *word && !word[strspn(word, characters)];
}

static void print_markdown(FILE *out, const char *from)
{
    for (; *from; from++)
        fprintf(out, strchr("\\`*_[]<>&|#!~$:", *from) ? "&#%d;" : "%c", *from);
}

static text size_of(uint64_t n_bytes)
{
    text out;
    const bool is_large = n_bytes >= 1000000000;
    snprintf(out.text, sizeof out.text, "%.*f %s", 1 + is_large, (double)n_bytes / (is_large ? 1e9 : 1e6),
             is_large ? "GB" : "MB");
    return out;
}

/* ---- The source ---- */

/* The hub refuses an upload whose card has a licence, a link or a language of another form. */
static void print_front_matter(const card *c)
{
    text license = value_of(c, "general.license");
    const text name = value_of(c, "general.license.name"), link = value_of(c, "general.license.link");
    for (char *at = license.text; *at; at++)
        *at = (char)tolower((unsigned char)*at);
    fputs("---\n", c->out);
    if (*license.text)
        fprintf(c->out, "license: %s\n",
                isalpha((unsigned char)*license.text) && consists_of(license.text, LOWER_CASE "0123456789.-")
                    ? license.text
                    : "other");
    if (consists_of(name.text, LOWER_CASE "0123456789.-"))
        fprintf(c->out, "license_name: \"%s\"\n", name.text);
    const bool is_absolute = gk_starts_with(link.text, "https://");
    if (is_absolute && consists_of(link.text, GK_NAME_CHARACTERS ":/%#~"))
        fprintf(c->out, "license_link: \"%s\"\n", link.text);
    else if (*c->hub.owner && consists_of(link.text, GK_NAME_CHARACTERS))
        fprintf(c->out, "license_link: " HUB "%s/%s/blob/%s/%s\n", c->hub.owner, c->hub.repository,
                *c->commit ? c->commit : "main", link.text);
    if (*c->hub.owner)
        fprintf(c->out, "base_model: %s/%s\nbase_model_relation: quantized\n", c->hub.owner, c->hub.repository);

    gk_array languages = {0};
    gk_value_array(gk_model_find_value(c->model, "general.languages"), &languages);
    const char *start = "language:\n";
    gk_string code;
    for (gk_value item; gk_array_next(&languages, &item) && gk_value_string(&item, &code);) {
        if (code.length < 2 || code.length > 3 || !consists_of(escaped(code).text, LOWER_CASE))
            continue;
        fprintf(c->out, "%s- \"%s\"\n", start, escaped(code).text);
        start = "";
    }
    fputs("tags:\n- gguf\n---\n", c->out);
}

static void print_introduction(const card *c)
{
    const gk_release *r = c->r;
    fputs("\n# ", c->out);
    print_markdown(c->out, r->name);
    fputs(" in GGUF\n\nThese files are quantized from ", c->out);
    if (*c->hub.owner)
        fprintf(c->out, "[`%s/%s`](" HUB "%s/%s)", c->hub.owner, c->hub.repository, c->hub.owner, c->hub.repository);
    else
        print_markdown(c->out, c->source.text);
    if (*c->commit)
        fprintf(c->out, ", at commit `%s`", c->commit);
    const text name = value_of(c, "general.license.name");
    const text license = *name.text ? name : value_of(c, "general.license");
    fputs(*license.text ? ". They have its licence, " : ". The source states no licence", c->out);
    print_markdown(c->out, license.text);
    fprintf(c->out, ".\nOf the files that fit your memory, take the %s.\n",
            r->options.evaluation ? "one with the least divergence" : "largest");
}

/* ---- The table ---- */

static gk_status measure_memory(const gk_model *model, uint64_t context, uint64_t *n_bytes, gk_error *err)
{
    const gk_place_options options = {.size = sizeof options, .context = context};
    gk_findings *findings;
    gk_placement *placement;
    GK_TRY(gk_findings_new(&findings, err));
    const gk_status status = gk_place(model, &options, findings, &placement, NULL);
    *n_bytes = status == GK_OK ? gk_placement_device(placement, 0)->used_bytes : 0;
    gk_placement_free(placement);
    gk_findings_free(findings);
    return status == GK_ERR_MEMORY ? gk_fail_memory(err) : GK_OK;
}

static gk_status print_row(const card *c, const gk_item *item, uint64_t context, gk_error *err)
{
    const gk_released_model *m = &item->summary;
    gk_model *model;
    GK_TRY(gk_model_open(gk_item_path(c->r, item).text, &model, err));
    double n_weights = 0, n_bits = 0;
    for (size_t i = 0; i < gk_model_tensor_count(model); i++) {
        n_weights += (double)gk_model_tensor(model, i)->n_weights;
        n_bits += 8 * (double)gk_model_tensor(model, i)->n_bytes;
    }
    uint64_t memory = 0;
    const gk_status status = measure_memory(model, context, &memory, err);
    gk_model_close(model);
    fprintf(c->out, "| [`%s`](%s)", gk_path_base(m->file), m->file);
    if (m->n_files > 1)
        fprintf(c->out, " and %zu more", m->n_files - 1);
    fprintf(c->out, " | `%s` | %s | %.2f | %s |", m->type, size_of(m->bytes).text, n_weights ? n_bits / n_weights : 0,
            memory ? size_of(memory).text : "");
    if (m->evaluation)
        fprintf(c->out, " %.6f ± %.6f | %.4f | %.1f%% |", m->evaluation->kld, m->evaluation->kld_error,
                m->evaluation->kld_99, 100 * m->evaluation->top1_agreement);
    fputc('\n', c->out);
    return status;
}

static gk_status print_table(const card *c, gk_error *err)
{
    const gk_release *r = c->r;
    const gk_evaluation *e = c->models[0]->summary.evaluation;
    const uint64_t trained = gk_value_uint_or(gk_model_arch_value(c->model, "context_length"), CONTEXT_TOKENS);
    const uint64_t context = gk_min(trained, CONTEXT_TOKENS);
    fprintf(c->out, "\n## Files\n\n| File | Type | Size | Bits per weight | Memory |%s\n|---|---|---:|---:|---:|%s\n",
            e ? " KL divergence | 99th percentile | Same top token |" : "", e ? "---:|---:|---:|" : "");
    for (size_t i = 0; i < c->n_models; i++)
        GK_TRY(print_row(c, c->models[i], context, err));
    fprintf(c->out, "\nThe memory is an estimate for llama.cpp on a CPU, with a context of %" PRIu64 " tokens.\n",
            context);
    if (r->projector)
        fprintf(c->out, "For images or sound, add the projector, [`%s`](%s), which takes at least %s more.\n",
                r->summary.projector, r->summary.projector,
                size_of(r->items[GK_ITEM_PROJECTOR].entry.files->bytes).text);
    if (!e)
        return GK_OK;
    fprintf(c->out,
            "\nKL divergence tells how far a file's predictions are from the source's, in nats, so lower is better.\n"
            "It is measured as `llama-perplexity` does, on %" PRIu64 " chunk%s of %" PRIu64 " tokens of ",
            GK_COUNTED(e->n_chunks), e->chunk_tokens);
    print_markdown(c->out, last_part(r->options.evaluation).text);
    fprintf(c->out, ", where the source's perplexity is %.2f.\n\n![KL divergence against size](%s)\n",
            e->base_perplexity, r->items[GK_ITEM_PLOT].file);
    return GK_OK;
}

/* ---- Commands ---- */

static void print_usage(const card *c)
{
    const gk_release *r = c->r;
    const gk_released_model *chosen = &c->models[c->n_models / 2]->summary;
    for (size_t i = 0; i < c->n_models; i++)
        chosen = strcmp(c->models[i]->label, "Q4_K_M") == 0 ? &c->models[i]->summary : chosen;
    const char *repository = r->options.repository ? r->options.repository : PLACEHOLDER;
    fprintf(c->out, "\n## Running a file\n\nllama.cpp and Ollama can fetch a file by its type.%s\n\n",
            r->options.repository ? "" : " Put this repository's name in place of `" PLACEHOLDER "`.");
    const bool embeds = gk_value_uint_or(gk_model_arch_value(c->model, "pooling_type"), 0) > 0;
    const char *gap = embeds ? " " : "", *flag = embeds ? "--embeddings" : "";
    fprintf(c->out, "```sh\nllama-server -hf %s:%s%s%s\nollama %s hf.co/%s:%s\n```\n\n", repository, chosen->type, gap,
            flag, embeds ? "pull" : "run", repository, chosen->type);
    fprintf(c->out, "To run a file that you have downloaded:\n\n```sh\nllama-server -m %s%s%s%s%s\n", chosen->file,
            r->projector ? " -mm " : "", r->projector ? r->summary.projector : "", gap, flag);
    if (chosen->n_files == 1)
        fprintf(c->out, "echo 'FROM ./%s' >Modelfile && ollama create my-model%s\n", chosen->file,
                embeds ? "" : " && ollama run my-model");
    fputs("```\n", c->out);
    if (c->models[0]->summary.n_files > 1)
        fputs("\nOllama does not load a model that is in several files. `ggufkit merge` joins them.\n", c->out);
}

/* A flag has an empty value. The value's escapes keep it on one line, inside the block of code. */
static void print_option(const card *c, const char *name, const char *value)
{
    if (!value)
        return;
    fprintf(c->out, " \\\n    --%s%s", name, *value ? " " : "");
    for (size_t at = 0; value[at];) { /* the shell joins the pieces */
        text piece;
        at += gk_escape(piece.text, sizeof piece.text, value + at, strlen(value + at));
        gk_print_shell_word(c->out, piece.text);
    }
}

static void print_file(const card *c, const char *name, const char *path)
{
    print_option(c, name, path ? last_part(path).text : NULL);
}

static void print_number(const card *c, const char *name, uint64_t number)
{
    char digits[24];
    snprintf(digits, sizeof digits, "%" PRIu64, number);
    print_option(c, name, number ? digits : NULL);
}

static void print_list(const card *c, const char *name, const char *const *values)
{
    for (; values && *values; values++)
        print_option(c, name, *values);
}

static void print_options(const card *c)
{
    const gk_release *r = c->r;
    const gk_release_options *o = &r->options;
    char types[GK_MOST_ITEMS * sizeof r->items->label] = "", *end = types;
    for (size_t i = c->n_models; i-- > 0;)
        end = stpcpy(stpcpy(end, c->models[i]->label), i ? "," : "");
    print_option(c, "types", types);
    print_option(c, "model-name", strcmp(r->name, r->derived_name) != 0 ? r->name : NULL);
    print_option(c, "repository", o->repository);
    print_option(c, "mmproj", o->projector ? r->summary.projector : NULL);
    print_option(c, "imatrix", o->imatrix ? r->summary.imatrix : NULL);
    print_option(c, "no-imatrix", o->flags & GK_RELEASE_NO_IMATRIX ? "" : NULL);
    print_file(c, "calibration", o->calibration);
    print_file(c, "eval", o->evaluation);
    print_number(c, "chunks", r->measuring.max_chunks);
    print_number(c, "context", r->measuring.chunk_tokens);
    print_option(c, "parse-special", r->measuring.flags & GK_MEASURE_PARSE_SPECIAL ? "" : NULL);
    print_option(c, "effort", o->effort);
    for (const char *const *rule = o->tensor_types; rule && *rule; rule++)
        print_option(c, **rule == '@' ? "recipe" : "tensor-type", **rule == '@' ? last_part(*rule + 1).text : *rule);
    print_list(c, "override-kv", o->key_overrides);
    print_option(c, "allow-requantize", o->flags & GK_RELEASE_ALLOW_REQUANTIZE ? "" : NULL);
    print_number(c, "split-max-size", o->max_shard_bytes == GK_HUB_FILE_LIMIT ? 0 : o->max_shard_bytes);
    print_option(c, "architecture", r->checkpoint.architecture);
    print_option(c, "pre-tokenizer", r->checkpoint.pre_tokenizer);
    print_list(c, "set-config", r->checkpoint.settings);
    print_list(c, "skip-tensor", r->checkpoint.skipped_tensors);
    print_list(c, "skip-file", r->checkpoint.skipped_files);
}

static void print_making(const card *c)
{
    const gk_release *r = c->r;
    fputs("\n## How they were made\n\nggufkit " GGUFKIT_VERSION " made and checked them, and SHA256SUMS lists their "
          "checksums.\n",
          c->out);
    if (r->summary.imatrix)
        fprintf(c->out, "The importance matrix is [`%s`](%s).%s\n", r->summary.imatrix, r->summary.imatrix,
                r->options.calibration ? " The weights were rounded with error feedback." : "");
    fprintf(c->out, "This command makes them again%s:\n\n```sh\nggufkit release ",
            r->calibration_text || r->options.calibration ? ", although another machine may round a little differently"
                                                          : "");
    if (*c->hub.owner) {
        fprintf(c->out, GK_HUB_SCHEME "%s/%s%s%s%s", c->hub.owner, c->hub.repository, *c->commit ? "@" : "", c->commit,
                *c->hub.file ? "/" : "");
        if (*c->hub.file)
            gk_print_shell_word(c->out, escaped(gk_text_of(c->hub.file)).text);
    } else {
        gk_print_shell_word(c->out, c->source.text);
    }
    fprintf(c->out, " %s-GGUF", r->name);
    print_options(c);
    fputs("\n```\n", c->out);
}

static int compare_models(const void *first, const void *second)
{
    const gk_item *a = *(const gk_item *const *)first, *b = *(const gk_item *const *)second;
    const int order = (a->summary.bytes < b->summary.bytes) - (a->summary.bytes > b->summary.bytes);
    return order ? order : strcmp(b->label, a->label);
}

/* A snapshot in the hub's cache is models--OWNER--NAME/snapshots/COMMIT. */
static void identify_source(card *c)
{
    const gk_release *r = c->r;
    const char *cached = strstr(r->source_name, "/models--");
    text name = escaped(gk_text_of(r->source_name));
    char id[GK_HUB_PART_BYTES], *dashes = NULL;
    int length = 0;
    memcpy(c->commit, r->source->shards[0].source.commit, sizeof c->commit);
    if (cached && sscanf(cached, "/models--%255[^/]/snapshots/%40[0-9a-f]%n", id, c->commit, &length) == 2 &&
        (dashes = strstr(id, "--")))
        snprintf(name.text, sizeof name.text, GK_HUB_SCHEME "%.*s/%s%.200s", (int)(dashes - id), id, dashes + 2,
                 cached + length + (strcmp(cached + length, "/") == 0));
    const bool is_on_hub = strncasecmp(name.text, GK_HUB_SCHEME, strlen(GK_HUB_SCHEME)) == 0 &&
                           gk_hub_name_parse(name.text, &c->hub, NULL) == GK_OK && !*c->hub.kind->url_prefix;
    if (!is_on_hub || !consists_of(c->hub.owner, GK_NAME_CHARACTERS) ||
        !consists_of(c->hub.repository, GK_NAME_CHARACTERS))
        *c->hub.owner = '\0';
    c->source = last_part(r->source_name);
    if (consists_of(c->source.text, "."))
        c->source = escaped(gk_text_of(r->derived_name));
}

gk_status gk_release_print_card(gk_release *r, FILE *out, gk_error *err)
{
    card c = {.r = r, .out = out};
    identify_source(&c);
    GK_EACH_MODEL (r, item)
        c.models[c.n_models++] = item;
    qsort(c.models, c.n_models, sizeof(const gk_item *), compare_models);
    GK_TRY(gk_model_open(gk_item_path(r, c.models[0]).text, &c.model, err));
    print_front_matter(&c);
    print_introduction(&c);
    const gk_status status = print_table(&c, err);
    print_usage(&c);
    print_making(&c);
    gk_model_close(c.model);
    return status;
}
