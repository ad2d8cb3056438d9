/* Has libmtmd load projectors and encode with them. Each line of the input is a job, which runs in a child process,
 * since llama.cpp aborts on much. Its fields have tabs between them, and "-" stands for no model:
 *
 *     load   PROJECTOR MODEL                        only loads it
 *     build  PROJECTOR MODEL                        also builds its graph
 *     image  PROJECTOR MODEL IN OUT WIDTH HEIGHT    encodes the RGB bytes in IN, and writes the embeddings to OUT
 *     sound  PROJECTOR MODEL IN OUT                 does the same for F32 samples
 *
 * The answer is a line with "ok", or with "failed" and llama.cpp's errors. */
#define _GNU_SOURCE
#include <mtmd.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static void log_errors(enum ggml_log_level level, const char *text, void *context)
{
    (void)context;
    if (level == GGML_LOG_LEVEL_ERROR)
        fputs(text, stderr);
}

static bool encode(mtmd_context *projector, size_t width, char **fields)
{
    static float input[1 << 20];
    FILE *in = fopen(fields[3], "rb"), *out = fopen(fields[4], "wb");
    if (!in || !out)
        return false;
    const size_t n_bytes = fread(input, 1, sizeof input, in);
    const mtmd_bitmap *bitmap = fields[5] ? mtmd_bitmap_init((uint32_t)strtoul(fields[5], NULL, 10),
                                                             (uint32_t)strtoul(fields[6], NULL, 10), (void *)input)
                                          : mtmd_bitmap_init_from_audio(n_bytes / sizeof *input, input);
    const mtmd_input_text text = {mtmd_default_marker(), strlen(mtmd_default_marker()), false, true};
    mtmd_input_chunks *chunks = mtmd_input_chunks_init();
    if (mtmd_tokenize(projector, chunks, &text, &bitmap, 1) != 0)
        return false;
    for (size_t i = 0; i < mtmd_input_chunks_size(chunks); i++) {
        const mtmd_input_chunk *chunk = mtmd_input_chunks_get(chunks, i);
        if (mtmd_input_chunk_get_type(chunk) == MTMD_INPUT_CHUNK_TYPE_TEXT)
            continue;
        if (mtmd_encode_chunk(projector, chunk) != 0)
            return false;
        fwrite(mtmd_get_output_embd(projector), sizeof(float), width * mtmd_input_chunk_get_n_tokens(chunk), out);
    }
    return fclose(out) == 0;
}

static bool run(char *line)
{
    char *fields[8] = {0};
    for (size_t i = 0; i < 7; i++)
        fields[i] = strtok(i ? NULL : line, "\t\n");
    struct llama_model *model = NULL;
    if (strcmp(fields[2], "-") != 0 && !(model = llama_model_load_from_file(fields[2], llama_model_default_params())))
        return false;
    struct mtmd_context_params params = mtmd_context_params_default();
    params.use_gpu = false;
    params.n_threads = 1;
    params.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_DISABLED;
    params.warmup = strcmp(fields[0], "build") == 0;
    mtmd_context *projector = mtmd_init_from_file(fields[1], model, params);
    return projector && (!fields[3] || encode(projector, (size_t)llama_model_n_embd_inp(model), fields));
}

int main(void)
{
    llama_log_set(log_errors, NULL);
    mtmd_log_set(log_errors, NULL);
    llama_backend_init();
    char line[16384];
    while (fgets(line, sizeof line, stdin)) {
        int ends[2], status = 1;
        const pid_t child = pipe(ends) == 0 ? fork() : -1;
        if (child < 0)
            return 1;
        if (child == 0) {
            dup2(ends[1], STDERR_FILENO);
            _exit(!run(line));
        }
        close(ends[1]);
        size_t length = 0;
        for (char c; read(ends[0], &c, 1) == 1;) {
            if (length < 1000)
                line[length++] = c >= ' ' && c <= '~' ? c : ' ';
        }
        close(ends[0]);
        waitpid(child, &status, 0);
        printf("%s %.*s\n", status == 0 ? "ok" : "failed", status == 0 ? 0 : (int)length, line);
        fflush(stdout);
    }
    return 0;
}
