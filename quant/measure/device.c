#include "quant/measure/device.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

static bool starts_with(const char *text, const char *start)
{
    return text && strncasecmp(text, start, strlen(start)) == 0;
}

/* Leaves the request's backend NULL for the CPU. */
static gk_status read_request(const gk_measure_options *options, gk_gpu_request *request, gk_error *err)
{
    const char *name = options->backend ? options->backend : "cpu", *devices = options->devices;
    *request = (gk_gpu_request){.number = GK_ANY_GPU, .max_buffer = options->max_buffer};
    if (strcasecmp(name, "auto") == 0)
        name = starts_with(devices, "cpu") ? "cpu" : starts_with(devices, "vulkan") ? "vulkan" : "cuda";
    if (strcasecmp(name, "cpu") == 0)
        return !devices || strcasecmp(devices, "cpu") == 0
                   ? GK_OK
                   : gk_fail(err, GK_ERR_ARGUMENT, "`devices` is for GPUs, not for the cpu backend");
    request->backend = strcasecmp(name, "cuda") == 0 ? "cuda" : strcasecmp(name, "vulkan") == 0 ? "vulkan" : NULL;
    if (!request->backend)
        return gk_fail(err, GK_ERR_ARGUMENT, "unknown backend '%s'; use auto, cpu, cuda or vulkan", name);
    if (!devices || strcasecmp(devices, "all") == 0)
        return GK_OK;
    const char *digits = devices + (starts_with(devices, name) ? strlen(name) : 0);
    char *end;
    request->number = strtoul(digits, &end, 10);
    if (*digits < '0' || *digits > '9' || (*end && *end != ',') || request->number == GK_ANY_GPU)
        return gk_fail(err, GK_ERR_ARGUMENT, "'%s' names no device of the %s backend", devices, request->backend);
    return GK_OK;
}

gk_status gk_choose_device(gk_session *session, bool insists, gk_device_use *use, gk_error *err)
{
    *use = (gk_device_use){.backend = "cpu"};
    const gk_measure_options *options = &session->options;
    gk_gpu_request request;
    GK_TRY(read_request(options, &request, err));
    const char *cause = request.backend ? session->runner->use_gpu(session->running, &request, use) : NULL;
    if (!cause)
        return GK_OK;
    const bool is_named = options->devices || strcasecmp(options->backend, "auto") != 0;
    if (!is_named && strcmp(cause, GK_NO_SUCH_GPU) == 0)
        return GK_OK;
    snprintf(use->fallback, sizeof use->fallback, "%s: %s", request.backend, cause);
    return is_named && insists ? gk_fail(err, GK_ERR_DEVICE, "cannot calibrate on %s", use->fallback) : GK_OK;
}
