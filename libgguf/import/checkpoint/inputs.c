/* Checks that a checkpoint is a folder, and lists the files in it that no output may replace. */
#include "libgguf/container/container.h"
#include "libgguf/import/checkpoint/checkpoint.h"
#include "libgguf/io/files.h"

#include <dirent.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

typedef struct file_id {
    dev_t device;
    ino_t inode;
} file_id;

static bool has_suffix(const char *path, const char *suffix)
{
    const char *dot = strrchr(path, '.');
    return dot && strcasecmp(dot, suffix) == 0;
}

static bool is_gguf(const char *path)
{
    char magic[GK_MAGIC_BYTES];
    gk_source file;
    const bool found = gk_source_open(&file, path, NULL, NULL) == GK_OK &&
                       gk_source_read(&file, 0, magic, sizeof magic, NULL) == GK_OK &&
                       memcmp(magic, GK_MAGIC, sizeof magic) == 0;
    gk_source_close(&file);
    return found || has_suffix(path, ".gguf");
}

gk_status gk_checkpoint_check_source(const char *source, gk_error *err)
{
    struct stat info;
    if (gk_name_is_url(source))
        return GK_OK;
    if (stat(source, &info) != 0) {
        const int code = errno;
        const char *slash = strchr(source, '/');
        if (code == ENOENT && slash && source[0] != '/' && source[0] != '.' && slash[1] && !strchr(slash + 1, '/'))
            return gk_fail(err, GK_ERR_IO, "%s: no such folder; a model on Hugging Face is hf://%s", source, source);
        return gk_fail_system(err, code, "%s: cannot open", source);
    }
    if (S_ISDIR(info.st_mode))
        return GK_OK;
    if (has_suffix(source, ".bin") || has_suffix(source, ".pt") || has_suffix(source, ".pth"))
        return gk_fail(err, GK_ERR_UNSUPPORTED, "%s: " GK_PICKLE_ADVICE, source);
    if (is_gguf(source))
        return gk_fail(err, GK_ERR_ARGUMENT, "%s: it is GGUF already, which 'ggufkit quantize' takes", source);
    return gk_fail(err, GK_ERR_ARGUMENT,
                   "%s: this is a file; give the checkpoint's folder, which holds " GK_CONFIG_FILE, source);
}

static void add_input(gk_checkpoint *c, const char *path)
{
    struct stat info;
    if (stat(path, &info) == 0 && S_ISREG(info.st_mode))
        gk_put_bytes(&c->inputs, &(file_id){info.st_dev, info.st_ino}, sizeof(file_id));
}

/* Whether a file has weights that are not converted, such as a head or an adapter. Mistral's "consolidated" files
 * only repeat the model's own weights. */
static bool is_unread_weights(const gk_store *store, const char *name, const char *path)
{
    struct stat info;
    if (!has_suffix(name, ".safetensors") || gk_key_is_among(name, GK_KEYS(".*", "consolidated*")) ||
        stat(path, &info) != 0)
        return false;
    for (size_t i = 0; i < store->n_files; i++) {
        if (gk_source_is(&store->files[i], &info))
            return false;
    }
    return true;
}

/* Adds every file of a local folder, read or not, except what an earlier conversion may have put there. */
static gk_status add_folder(gk_checkpoint *c, const gk_store *store, gk_error *err)
{
    DIR *folder = opendir(c->folder.path);
    int code = folder ? 0 : errno;
    gk_status status = GK_OK;
    size_t n_unread = 0;
    char first[NAME_MAX + 1] = "";
    for (const struct dirent *entry; status == GK_OK && (entry = gk_next_entry(folder, &code));) {
        char *path = gk_folder_path(&c->folder, entry->d_name);
        if (!path)
            status = gk_fail_memory(err);
        else if (!strstr(entry->d_name, ".ggufkit-") && !is_gguf(path))
            add_input(c, path);
        if (path && store && is_unread_weights(store, entry->d_name, path) &&
            (n_unread++ == 0 || strcmp(entry->d_name, first) < 0))
            snprintf(first, sizeof first, "%s", entry->d_name);
        free(path);
    }
    if (code)
        status = gk_fail_system(err, code, "%s: cannot list the folder", c->folder.path);
    if (status == GK_OK && n_unread > 0)
        gk_folder_warn(&c->folder, "", "going on without the weights in %s%s, which transformers does not load either",
                       first, n_unread > 1 ? " and other files" : "");
    if (folder)
        closedir(folder);
    return status;
}

gk_status gk_checkpoint_list_inputs(gk_checkpoint *c, const gk_store *store, gk_error *err)
{
    for (size_t i = 0; i < c->folder.n_read; i++)
        add_input(c, c->folder.read[i].local_path);
    if (!gk_name_is_url(c->folder.path))
        GK_TRY(add_folder(c, store, err));
    return gk_buffer_check(&c->inputs, err);
}

bool gk_checkpoint_has_file(const gk_checkpoint *c, const struct stat *file)
{
    const file_id *ids = (const file_id *)c->inputs.bytes;
    for (size_t i = 0; i < c->inputs.size / sizeof *ids; i++) {
        if (ids[i].device == file->st_dev && ids[i].inode == file->st_ino)
            return true;
    }
    return false;
}
