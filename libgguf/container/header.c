#include "libgguf/container/header.h"

#include "libgguf/base/bounds.h"
#include "libgguf/base/error.h"
#include "libgguf/container/container.h"
#include "libgguf/container/sniff.h"
#include "libgguf/container/value.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/mman.h>

enum {
    FIRST_READ = 64 << 10,
    REMOTE_STEP = 1 << 20,
    HUGE_PAGE = 2 << 20,
    LARGE_ROOM = 16 << 20,            /* the largest vocabularies fit, and pages that are never touched cost nothing */
    MIN_KEY_BYTES = 8 + 4 + 1,        /* an empty name, a type and a u8 */
    MIN_TENSOR_BYTES = 8 + 4 + 4 + 8, /* an empty name, no dimensions, a type and an offset */
    SHOWN_NAME_BYTES = 200,
};

typedef struct parser {
    gk_header *header;
    gk_cursor cursor;
    size_t names_size; /* with terminators */
} parser;

/* Turns an overrun into an error. gk_header_read() discards that error and tries again if it can read more of the
 * file. */
static gk_status check_overrun(const parser *p, gk_error *err)
{
    uint64_t wanted = p->cursor.wanted;
    uint64_t file_size = p->header->file_size;
    if (!wanted)
        return GK_OK;
    if (wanted <= file_size) {
        p->header->fault = GK_RULE_HEADER_LIMIT;
        return gk_fail(err, GK_ERR_UNSUPPORTED, "the header is damaged, or past the limit of %d MiB",
                       GK_MAX_HEADER_BYTES >> 20);
    }
    if (wanted > GK_MAX_HEADER_BYTES)
        return gk_fail(err, GK_ERR_FORMAT, "damaged or truncated: a length runs past the end of the file");
    p->header->fault = GK_RULE_TRUNCATED;
    return gk_fail(err, GK_ERR_FORMAT, "truncated: the file ends after %" PRIu64 " bytes, inside its header",
                   file_size);
}

static gk_status parse_signature(parser *p, gk_error *err)
{
    gk_cursor *cursor = &p->cursor;
    if (memcmp(cursor->bytes, GK_MAGIC, (size_t)gk_min(cursor->size, GK_MAGIC_BYTES)) != 0) {
        const char *what = gk_sniff(cursor->bytes, cursor->size);
        p->header->fault = GK_RULE_NOT_GGUF;
        return gk_fail(err, GK_ERR_FORMAT, "not a GGUF file: %s", what ? what : "it does not start with 'GGUF'");
    }
    gk_cursor_take(cursor, 1, GK_MAGIC_BYTES);
    uint32_t version = p->header->version = gk_cursor_u32(cursor);
    GK_TRY(check_overrun(p, err));

    if (version == 2 || version == 3)
        return GK_OK;
    const bool is_swapped = version != 0 && (version & 0xffff) == 0;
    p->header->fault = is_swapped ? GK_RULE_BIG_ENDIAN : GK_RULE_VERSION;
    if (version == 0)
        return gk_fail(err, GK_ERR_FORMAT, "damaged: its GGUF version is 0");
    if (version == 1)
        return gk_fail(err, GK_ERR_UNSUPPORTED, "GGUF version 1 is obsolete; convert the original checkpoint again");
    if (is_swapped)
        return gk_fail(err, GK_ERR_UNSUPPORTED, "this GGUF file is big-endian, and only little-endian is supported");
    return gk_fail(err, GK_ERR_UNSUPPORTED, "GGUF version %" PRIu32 " is not supported, only 2 and 3", version);
}

static gk_status parse_counts(parser *p, gk_error *err)
{
    gk_header *header = p->header;
    uint64_t n_tensors = gk_cursor_u64(&p->cursor);
    uint64_t n_keys = gk_cursor_u64(&p->cursor);
    gk_cursor_has(&p->cursor, n_keys, MIN_KEY_BYTES);
    gk_cursor_has(&p->cursor, n_tensors, MIN_TENSOR_BYTES);
    GK_TRY(check_overrun(p, err));
    if (n_keys > GK_MAX_KEYS || n_tensors > GK_MAX_TENSORS)
        header->fault = GK_RULE_HEADER_LIMIT;
    if (n_keys > GK_MAX_KEYS)
        return gk_fail(err, GK_ERR_UNSUPPORTED, "%" PRIu64 " keys is past the limit of %d", n_keys, GK_MAX_KEYS);
    if (n_tensors > GK_MAX_TENSORS)
        return gk_fail(err, GK_ERR_UNSUPPORTED, "%" PRIu64 " tensors is past the limit of %d", n_tensors,
                       GK_MAX_TENSORS);

    header->n_keys = (size_t)n_keys;
    header->n_tensors = (size_t)n_tensors;
    header->keys = calloc(header->n_keys + 1, sizeof *header->keys);
    header->tensors = calloc(header->n_tensors + 1, sizeof *header->tensors);
    return header->keys && header->tensors ? GK_OK : gk_fail_memory(err);
}

/* Adds the place to an error: the entry's name if that could be read, and otherwise its number. */
static gk_status fail_in_entry(gk_error *err, gk_status status, const char *kind, gk_string name, size_t index)
{
    if (name.length == 0)
        return gk_fail_in(err, status, "%s number %zu", kind, index + 1);
    return gk_fail_in(err, status, "%s '%.*s'", kind, (int)gk_min(name.length, SHOWN_NAME_BYTES), name.data);
}

static gk_status check_name(const parser *p, gk_string name, gk_error *err)
{
    if (name.length <= GK_MAX_NAME_BYTES)
        return GK_OK;
    p->header->fault = GK_RULE_HEADER_LIMIT;
    return gk_fail(err, GK_ERR_UNSUPPORTED, "its name is damaged, or past the limit of %d bytes", GK_MAX_NAME_BYTES);
}

static gk_status parse_key(parser *p, gk_key *key, gk_error *err)
{
    GK_TRY(check_name(p, (gk_string){key->name, key->name_length}, err));
    gk_value_type type = gk_cursor_u32(&p->cursor);
    gk_status status = gk_value_take(&p->cursor, type, &key->value, err);
    if (status == GK_ERR_UNSUPPORTED)
        p->header->fault = GK_RULE_HEADER_LIMIT;
    return status == GK_OK ? check_overrun(p, err) : status;
}

static gk_status parse_tensor(parser *p, gk_string name, gk_tensor *tensor, gk_error *err)
{
    if (memchr(name.data, 0, name.length))
        return gk_fail(err, GK_ERR_FORMAT, "its name holds a NUL byte");
    GK_TRY(check_name(p, name, err));
    const uint32_t n_dims = gk_cursor_u32(&p->cursor);
    if (n_dims > GK_MAX_STORED_DIMS)
        return gk_fail(err, GK_ERR_FORMAT, "it has %" PRIu32 " dimensions, and the most is %d", n_dims,
                       GK_MAX_STORED_DIMS);
    uint64_t lengths[GK_MAX_STORED_DIMS];
    for (uint32_t i = 0; i < n_dims; i++)
        lengths[i] = gk_cursor_u64(&p->cursor);
    gk_tensor_set_shape(tensor, n_dims, lengths);
    tensor->type = gk_cursor_u32(&p->cursor);
    tensor->offset = gk_cursor_u64(&p->cursor);
    return check_overrun(p, err);
}

/* Leaves the names pointing into the file's bytes, where they have no terminators. */
static gk_status parse_entries(parser *p, gk_error *err)
{
    gk_header *header = p->header;
    for (size_t i = 0; i < header->n_keys; i++) {
        gk_string name = gk_cursor_string(&p->cursor);
        header->keys[i] = (gk_key){.name = name.data, .name_length = name.length};
        gk_status status = parse_key(p, &header->keys[i], err);
        if (status != GK_OK)
            return fail_in_entry(err, status, "key", name, i);
        p->names_size += name.length + 1;
    }
    for (size_t i = 0; i < header->n_tensors; i++) {
        gk_string name = gk_cursor_string(&p->cursor);
        header->tensors[i] = (gk_tensor){.name = name.data, .index = i};
        gk_status status = parse_tensor(p, name, &header->tensors[i], err);
        if (status != GK_OK)
            return fail_in_entry(err, status, "tensor", name, i);
        p->names_size += name.length + 1;
    }
    header->size = p->cursor.at;
    return GK_OK;
}

/* Copies a name that lies in the file's bytes, just after its length, and points *name to the copy. */
static char *move_name(char *to, const char **name)
{
    uint64_t length;
    memcpy(&length, *name - sizeof length, sizeof length);
    memcpy(to, *name, (size_t)length);
    to[length] = '\0';
    *name = to;
    return to + length + 1;
}

static gk_status keep_names(parser *p, gk_error *err)
{
    gk_header *header = p->header;
    char *next = header->names = malloc(p->names_size + 1);
    if (!next)
        return gk_fail_memory(err);
    for (size_t i = 0; i < header->n_tensors; i++)
        next = move_name(next, &header->tensors[i].name);
    for (size_t i = header->n_keys; i-- > 0;) { /* backwards, so that the first of two alike is the one found */
        gk_key *key = &header->keys[i];
        next = move_name(next, &key->name);
        GK_TRY(gk_names_put(&header->key_index, key->name, key->name_length, i, err));
    }
    return GK_OK;
}

static gk_status parse(parser *p, gk_error *err)
{
    GK_TRY(parse_signature(p, err));
    GK_TRY(parse_counts(p, err));
    GK_TRY(parse_entries(p, err));
    return keep_names(p, err);
}

/* Grows a buffer to at least `size` bytes. A vocabulary fills megabytes, and faulting those in as small pages takes
 * longer than reading and parsing them. */
static uint8_t *grow(uint8_t *bytes, size_t have, size_t size)
{
    if (size < HUGE_PAGE || size > LARGE_ROOM)
        return realloc(bytes, size);
    if (have >= HUGE_PAGE)
        return bytes;
    uint8_t *larger = aligned_alloc(HUGE_PAGE, LARGE_ROOM);
    if (!larger)
        return NULL;
#ifdef MADV_HUGEPAGE
    madvise(larger, LARGE_ROOM, MADV_HUGEPAGE);
#endif
    memcpy(larger, bytes, have);
    free(bytes);
    return larger;
}

/* Returns how many bytes to read in all, given that `have` bytes were too few. In a remote file each byte costs time,
 * but so does each request. */
static uint64_t next_size(const gk_source *source, uint64_t have)
{
    if (have == 0)
        return FIRST_READ;
    return have + (source->is_remote ? gk_max(gk_min(have, REMOTE_STEP), have / 16) : have);
}

/* Nothing says how long a header is. So parse the start of the file and, if that is not enough, start
 * over with a good share more: the work stays linear, and the parser sees only bytes in memory. */
gk_status gk_header_read(gk_header *header, const gk_source *source, gk_error *err)
{
    *header = (gk_header){.file_size = source->size};
    size_t have = 0;
    for (uint64_t wanted = 0;;) {
        const uint64_t most = gk_min(header->file_size, GK_MAX_HEADER_BYTES);
        size_t size = (size_t)gk_min(most, gk_max(wanted, next_size(source, have)));
        uint8_t *bytes = grow(header->bytes, have, size ? size : 1);
        if (!bytes)
            return gk_fail_memory(err);
        free(header->keys);
        free(header->tensors);
        *header = (gk_header){.file_size = header->file_size, .fault = GK_RULE_DAMAGED_GZIP, .bytes = bytes};
        size_t n_read = size - have;
        GK_TRY(gk_source_peek(source, have, bytes + have, &n_read, err));
        if (have + n_read < size) /* only now is a compressed file's size known */
            header->file_size = size = have + n_read;
        have = size;
        header->fault = size ? GK_RULE_DAMAGED_HEADER : GK_RULE_NOT_GGUF;
        if (size == 0)
            return gk_fail(err, GK_ERR_FORMAT, "the file is empty");

        gk_error cause;
        parser p = {.header = header, .cursor = {.bytes = bytes, .size = size}};
        gk_status status = parse(&p, &cause);
        wanted = p.cursor.wanted;
        if (status == GK_OK)
            return GK_OK;
        if (!wanted || wanted > gk_min(header->file_size, most))
            return gk_fail(err, status, "%s", cause.message);
    }
}

void gk_header_free(gk_header *header)
{
    gk_names_free(&header->key_index);
    free(header->keys);
    free(header->tensors);
    free(header->bytes);
    free(header->names);
    *header = (gk_header){0};
}

const gk_value *gk_header_find(const gk_header *header, const char *key)
{
    size_t index = gk_names_find(&header->key_index, key, strlen(key));
    return index == GK_NOT_FOUND ? NULL : &header->keys[index].value;
}
