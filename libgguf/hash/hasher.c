#include "libgguf/hash/hasher.h"

#include "libgguf/base/error.h"

#include <openssl/evp.h>
#include <xxhash.h>

enum {
    XXH64_ROW,
    SHA1_ROW,
    SHA256_ROW,
    UUID_ROW,
};

const gk_algorithm gk_algorithms[GK_N_ALGORITHMS] = {
    [XXH64_ROW] = {"xxh64", 16, true},
    [SHA1_ROW] = {"sha1", 40, true},
    [SHA256_ROW] = {"sha256", 64, true},
    [UUID_ROW] = {"uuid", 36, false},
};

/* llama.cpp's: ef001206-dadc-5f6d-a15f-3359e577d4e5. */
static const uint8_t uuid_namespace[] = {0xef, 0x00, 0x12, 0x06, 0xda, 0xdc, 0x5f, 0x6d,
                                         0xa1, 0x5f, 0x33, 0x59, 0xe5, 0x77, 0xd4, 0xe5};

static void require(gk_hasher *hasher, bool succeeded)
{
    if (!succeeded)
        hasher->status = GK_ERR_UNSUPPORTED;
}

void gk_hasher_open(gk_hasher *hasher, size_t algorithm)
{
    *hasher = (gk_hasher){.algorithm = algorithm};
    if (algorithm == XXH64_ROW) {
        hasher->xxh64 = XXH64_createState();
    } else {
        hasher->sha = EVP_MD_CTX_new();
        hasher->sha_copy = EVP_MD_CTX_new();
    }
    if (!hasher->xxh64 && !(hasher->sha && hasher->sha_copy))
        hasher->status = GK_ERR_MEMORY;
    gk_hasher_restart(hasher);
}

void gk_hasher_restart(gk_hasher *hasher)
{
    if (hasher->status != GK_OK)
        return;
    if (hasher->xxh64)
        require(hasher, XXH64_reset(hasher->xxh64, 0) == XXH_OK);
    else
        require(hasher,
                EVP_DigestInit_ex(hasher->sha, hasher->algorithm == SHA256_ROW ? EVP_sha256() : EVP_sha1(), NULL));
    if (hasher->algorithm == UUID_ROW)
        gk_hasher_add(hasher, uuid_namespace, sizeof uuid_namespace);
}

void gk_hasher_add(gk_hasher *hasher, const void *bytes, size_t n_bytes)
{
    if (hasher->status != GK_OK)
        return;
    if (hasher->xxh64)
        require(hasher, XXH64_update(hasher->xxh64, bytes, n_bytes) == XXH_OK);
    else
        require(hasher, EVP_DigestUpdate(hasher->sha, bytes, n_bytes));
}

gk_hex gk_hasher_digest(gk_hasher *hasher)
{
    union {
        uint8_t bytes[EVP_MAX_MD_SIZE];
        XXH64_canonical_t xxh64;
    } digest = {{0}};
    gk_hex hex = {{0}};
    if (hasher->status != GK_OK)
        return hex;
    if (hasher->xxh64)
        XXH64_canonicalFromHash(&digest.xxh64, XXH64_digest(hasher->xxh64));
    else
        require(hasher, EVP_MD_CTX_copy_ex(hasher->sha_copy, hasher->sha) &&
                            EVP_DigestFinal_ex(hasher->sha_copy, digest.bytes, NULL));

    const bool is_uuid = hasher->algorithm == UUID_ROW;
    if (is_uuid) { /* the version and the variant: RFC 9562, section 5.5 */
        digest.bytes[6] = (digest.bytes[6] & 0x0f) | 0x50;
        digest.bytes[8] = (digest.bytes[8] & 0x3f) | 0x80;
    }
    for (size_t i = 0, used = 0; used < gk_algorithms[hasher->algorithm].n_characters; i++) {
        if (is_uuid && (i == 4 || i == 6 || i == 8 || i == 10))
            hex.text[used++] = '-';
        hex.text[used++] = "0123456789abcdef"[digest.bytes[i] >> 4];
        hex.text[used++] = "0123456789abcdef"[digest.bytes[i] & 15];
    }
    return hex;
}

gk_status gk_hasher_check(const gk_hasher *hasher, gk_error *err)
{
    if (hasher->status == GK_ERR_UNSUPPORTED)
        return gk_fail(err, GK_ERR_UNSUPPORTED, "this system's libcrypto refuses to compute %s",
                       gk_algorithms[hasher->algorithm].name);
    return hasher->status == GK_OK ? GK_OK : gk_fail_memory(err);
}

gk_status gk_hasher_close(gk_hasher *hasher, gk_error *err)
{
    XXH64_freeState(hasher->xxh64);
    EVP_MD_CTX_free(hasher->sha);
    EVP_MD_CTX_free(hasher->sha_copy);
    return gk_hasher_check(hasher, err);
}
