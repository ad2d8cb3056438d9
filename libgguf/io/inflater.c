#include "libgguf/io/inflater.h"

#include "libgguf/base/checked.h"
#include "libgguf/base/error.h"

#include <inttypes.h>
#include <stdlib.h>
#include <zlib.h>

enum {
    INPUT_BYTES = 128 << 10,
    GZIP_ONLY = 16 + MAX_WBITS, /* zlib's way to ask for that wrapper */
    FIRST_MAGIC_BYTE = 0x1f,

    /* Trained weights shrink by less than half, and only zeros come near deflate's 1,032 to 1. */
    MAX_EXPANSION = 100,
    FREE_BYTES = 192 << 20, /* any file may inflate to this size, which is more than a header can have */
};

struct gk_inflater {
    z_stream stream;
    uint8_t *input;     /* NULL until the first read */
    uint64_t input_end; /* the offset in the file of the end of what `stream` holds */
    uint64_t offset;
    bool is_between_members;
};

gk_inflater *gk_inflater_new(gk_inflater *other)
{
    gk_inflater *inflater = calloc(1, sizeof *inflater);
    if (!inflater)
        return NULL;
    z_stream *stream = &inflater->stream;
    if ((other ? inflateCopy(stream, &other->stream) : inflateInit2(stream, GZIP_ONLY)) != Z_OK) {
        free(inflater);
        return NULL;
    }
    if (other) {
        inflater->input_end = other->input_end - stream->avail_in;
        inflater->offset = other->offset;
        inflater->is_between_members = other->is_between_members;
        stream->avail_in = 0;
    }
    return inflater;
}

void gk_inflater_free(gk_inflater *inflater)
{
    if (!inflater)
        return;
    inflateEnd(&inflater->stream);
    free(inflater->input);
    free(inflater);
}

uint64_t gk_inflater_offset(const gk_inflater *inflater)
{
    return inflater->offset;
}

/* Leaves the input empty only at the end of the file. */
static gk_status refill(gk_inflater *inflater, const gk_source *source, bool is_bulk, gk_error *err)
{
    const gk_transport *transport = &source->transport;
    if (transport->is_cancelled && transport->is_cancelled(transport->context))
        return gk_fail(err, GK_ERR_CANCELLED, "cancelled");
    if (!inflater->input && !(inflater->input = malloc(INPUT_BYTES)))
        return gk_fail_memory(err);
    const size_t n_bytes = (size_t)gk_min(INPUT_BYTES, source->stored_size - inflater->input_end);
    GK_TRY(gk_source_read_stored(source, inflater->input_end, inflater->input, n_bytes, is_bulk, err));
    inflater->input_end += n_bytes;
    inflater->stream.next_in = inflater->input;
    inflater->stream.avail_in = (uInt)n_bytes;
    return GK_OK;
}

/* Skips the zeros with which tapes and tar pad a file, and starts the next member if the input holds one. */
static gk_status seek_member(gk_inflater *inflater, gk_error *err)
{
    z_stream *stream = &inflater->stream;
    for (; stream->avail_in > 0 && *stream->next_in == 0; stream->avail_in--)
        stream->next_in++;
    if (stream->avail_in == 0)
        return GK_OK;
    if (*stream->next_in != FIRST_MAGIC_BYTE)
        return gk_fail(err, GK_ERR_FORMAT, "damaged: other bytes follow the gzip data, from byte %" PRIu64,
                       inflater->input_end - stream->avail_in);
    inflateReset(stream);
    inflater->is_between_members = false;
    return GK_OK;
}

static gk_status inflate_some(gk_inflater *inflater, bool is_last_input, gk_error *err)
{
    z_stream *stream = &inflater->stream;
    const int code = inflate(stream, Z_NO_FLUSH);
    inflater->is_between_members = code == Z_STREAM_END;
    if (code == Z_OK || code == Z_STREAM_END)
        return GK_OK;
    if (code == Z_MEM_ERROR)
        return gk_fail_memory(err);
    if (code == Z_BUF_ERROR && is_last_input)
        return gk_fail(err, GK_ERR_FORMAT, "truncated: the file ends after %" PRIu64 " bytes, inside its gzip data",
                       inflater->input_end);
    return gk_fail(err, GK_ERR_FORMAT, "damaged: the gzip data is corrupt before byte %" PRIu64 " (%s)",
                   inflater->input_end - stream->avail_in, stream->msg ? stream->msg : "zlib gives no reason");
}

gk_status gk_inflater_read(gk_inflater *inflater, const gk_source *source, void *buffer, size_t *n_bytes, bool is_bulk,
                           gk_error *err)
{
    z_stream *stream = &inflater->stream;
    stream->next_out = buffer;
    stream->avail_out = (uInt)*n_bytes;
    while (stream->avail_out > 0) {
        if (stream->avail_in == 0)
            GK_TRY(refill(inflater, source, is_bulk, err));
        if (inflater->is_between_members && stream->avail_in == 0)
            break;
        GK_TRY(inflater->is_between_members ? seek_member(inflater, err)
                                            : inflate_some(inflater, stream->avail_in == 0, err));
    }
    *n_bytes -= stream->avail_out;
    inflater->offset += *n_bytes;
    if (inflater->offset > FREE_BYTES + MAX_EXPANSION * (inflater->input_end - stream->avail_in))
        return gk_fail(err, GK_ERR_FORMAT,
                       "the gzip data expands past the limit of %d times its size; if it is sound, decompress it first",
                       MAX_EXPANSION);
    return GK_OK;
}
