#include "libgguf/tokenizer/job.h"

gk_status gk_tokenizer_warn(const gk_tokenizer_job *job, const char *name, const char *format, ...)
{
    const gk_tokenizer_request *request = job->request;
    gk_error warning;
    va_list args;
    va_start(args, format);
    gk_vfail(&warning, GK_ERR_UNSUPPORTED, format, args);
    va_end(args);
    gk_folder_blame(request->folder, name, GK_ERR_UNSUPPORTED, &warning);
    return request->warn ? request->warn(request->context, warning.message, job->err) : GK_OK;
}

gk_status gk_tokenizer_fail(const gk_tokenizer_job *job, gk_status status, const char *name, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    gk_vfail(job->err, status, format, args);
    va_end(args);
    return gk_folder_blame(job->request->folder, name, status, job->err);
}

gk_status gk_tokenizer_index(gk_tokenizer_job *job)
{
    const char *culprit = job->vocab_file;
    const gk_status status = gk_vocab_index(&job->vocab, &culprit, job->err);
    return gk_folder_blame(job->request->folder, culprit, status, job->err);
}

gk_string gk_tokenizer_token_text(const json_t *entry)
{
    return gk_json_text(json_is_object(entry) ? json_object_get(entry, "content") : entry);
}
