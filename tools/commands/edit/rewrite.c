#include "tools/commands/edit/rewrite.h"

#include "tools/cli/input.h"
#include "tools/cli/print.h"
#include "tools/cli/watch/watcher.h"
#include "tools/commands/edit/report.h"

uint64_t cli_rewrite_flags(const cli_args *args)
{
    return (cli_flag(args, "--force") ? GK_PLAN_REPLACE : 0) | (cli_flag(args, "--no-check") ? GK_PLAN_NO_CHECK : 0);
}

static int carry_out(const cli_args *args, const char *label, gk_plan *plan)
{
    const bool dry_run = cli_flag(args, "--dry-run");
    cli_watcher watcher = {.warnings = &plan->warnings};
    cli_watcher_print_warnings(&watcher);
    gk_error err;
    if (!dry_run && cli_watch_plan(&watcher, label, plan, NULL, 0, &err) != GK_OK)
        return cli_fail(&err);
    return (cli_flag(args, "--json") ? cli_rewrite_json : cli_rewrite_text)(plan, dry_run, watcher.seconds);
}

int cli_rewrite(const cli_args *args, const char *label, gk_rewrite_options options)
{
    options.size = sizeof options;
    options.flags |= cli_rewrite_flags(args);
    const char *output = cli_operand(args, 1);
    gk_model *model = NULL;
    gk_plan *plan = NULL;
    gk_error err;
    gk_status status = cli_open_model(cli_operand(args, 0), &model, &err);
    if (status == GK_OK)
        status = output ? gk_plan_rewrite(model, output, &options, &plan, &err)
                        : gk_plan_rewrite_in_place(model, &options, &plan, &err);
    const int exit_status = status == GK_OK ? carry_out(args, label, plan) : cli_fail(&err);
    gk_plan_free(plan);
    gk_model_close(model);
    cli_die_if_signalled();
    return exit_status;
}
