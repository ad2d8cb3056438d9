/* An output appears whole or not at all, and harms no other file. */
#include "libgguf/container/sink.h"
#include "tests/unit/harness.h"

#include <fcntl.h>
#include <glob.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/wait.h>
#include <unistd.h>

static const gk_output_options forced = {.size = sizeof forced, .force = true};

static gk_sink *start(const gk_output_options *options)
{
    gk_sink *sink;
    assert_ok(gk_sink_open("out.gguf", 10, options, &sink, &last_error));
    assert_ok(gk_sink_write(sink, 4, "data", 4, &last_error));
    return sink;
}

static gk_status publish_and_close(gk_sink *sink)
{
    gk_status status = gk_sink_publish(sink, "GGUF", 4, &last_error);
    gk_sink_close(sink);
    return status;
}

static gk_status try_open(const char *path, uint64_t size, const gk_output_options *options)
{
    gk_sink *sink;
    gk_status status = gk_sink_open(path, size, options, &sink, &last_error);
    gk_sink_close(sink);
    return status;
}

static void it_appears_when_published(void **state)
{
    (void)state;
    umask(027);
    gk_sink *sink = start(NULL);
    assert_int_not_equal(access("out.gguf", F_OK), 0);
    assert_ok(publish_and_close(sink));
    assert_file_holds("out.gguf", "GGUFdata\0\0", 10);
    assert_int_equal(count_files(), 1);

    struct stat info;
    assert_int_equal(stat("out.gguf", &info), 0);
    assert_int_equal(info.st_mode & 0777, 0640);
}

static void an_earlier_output_needs_force_and_lasts_until_the_end(void **state)
{
    (void)state;
    write_file("out.gguf", "old", 3);
    assert_fails(try_open("out.gguf", 10, NULL), GK_ERR_EXISTS, "out.gguf");
    gk_sink_close(start(&forced));
    assert_int_equal(count_files(), 1);

    gk_sink *sink = start(&forced);
    assert_file_holds("out.gguf", "old", 3);
    assert_ok(publish_and_close(sink));
    assert_file_holds("out.gguf", "GGUFdata\0\0", 10);
    assert_int_equal(count_files(), 1);
}

static void the_loser_of_a_race_replaces_nothing(void **state)
{
    (void)state;
    gk_sink *loser = start(NULL);
    gk_sink *winner = start(NULL);
    assert_ok(gk_sink_write(winner, 8, "!!", 2, &last_error));
    assert_ok(publish_and_close(winner));
    assert_fails(publish_and_close(loser), GK_ERR_EXISTS, "out.gguf");
    assert_file_holds("out.gguf", "GGUFdata!!", 10);
    assert_int_equal(count_files(), 1);
}

static void a_kill_leaves_nothing_that_passes_for_a_model(void **state)
{
    (void)state;
    pid_t child = fork();
    if (child == 0) {
        start(NULL);
        raise(SIGKILL);
    }
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_true(WIFSIGNALED(status));

    glob_t left = {0};
    glob("*.tmp", 0, NULL, &left);
    assert_int_equal(count_files(), left.gl_pathc);
#ifdef GK_POSIX_ONLY
    assert_int_equal(left.gl_pathc, 1);
#endif
    for (size_t i = 0; i < left.gl_pathc; i++)
        assert_file_holds(left.gl_pathv[i], "\0\0\0\0data\0\0", 10);
    globfree(&left);
}

static void an_input_is_refused_by_any_name(void **state)
{
    (void)state;
    write_file("in.gguf", "in", 2);
    assert_int_equal(symlink("in.gguf", "soft.gguf"), 0);
    assert_int_equal(link("in.gguf", "hard.gguf"), 0);
    const char *const inputs[] = {"absent", "soft.gguf", NULL};
    gk_output_options options = {.size = sizeof options, .force = true, .inputs = inputs};
    static const char *const names[] = {"in.gguf", "./in.gguf", "soft.gguf", "hard.gguf"};
    for (size_t i = 0; i < GK_COUNT_OF(names); i++)
        assert_fails(try_open(names[i], 10, &options), GK_ERR_ARGUMENT, "same file as the input");
}

static void only_a_regular_file_is_replaced(void **state)
{
    (void)state;
    assert_int_equal(mkdir("folder", 0777), 0);
    assert_int_equal(mkfifo("pipe", 0666), 0);
    assert_int_equal(symlink("nothing", "dangling"), 0);
    assert_fails(try_open("folder", 10, &forced), GK_ERR_ARGUMENT, "directory");
    assert_fails(try_open("pipe", 10, &forced), GK_ERR_ARGUMENT, "pipe");
    assert_fails(try_open("dangling", 10, NULL), GK_ERR_EXISTS, "dangling");
    assert_fails(try_open("absent/out.gguf", 10, NULL), GK_ERR_IO,
                 "absent/out.gguf: cannot create: the folder absent/ does not exist");
    assert_fails(try_open("absent/", 10, NULL), GK_ERR_IO, "does not exist");
    assert_fails(try_open("", 10, NULL), GK_ERR_ARGUMENT, "empty");
}

static void a_size_limit_fails_at_once_and_with_no_signal(void **state)
{
    (void)state;
    struct rlimit before;
    assert_int_equal(getrlimit(RLIMIT_FSIZE, &before), 0);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &(struct rlimit){1000, before.rlim_max}), 0);
    gk_status at_limit = try_open("out.gguf", 1000, NULL);
    gk_status past_limit = try_open("out.gguf", 1001, NULL);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &before), 0);
    assert_ok(at_limit);
    assert_fails(past_limit, GK_ERR_IO, "too large");
    assert_int_equal(count_files(), 0);
}

static void a_file_larger_than_any_disk_fails_at_once(void **state)
{
    (void)state;
    assert_fails(try_open("out.gguf", UINT64_C(1) << 61, NULL), GK_ERR_IO, "cannot write");
    assert_int_equal(count_files(), 0);
}

static void it_writes_past_4_gib(void **state)
{
    (void)state;
    const uint64_t far = (UINT64_C(1) << 32) + 5;
    struct statvfs disk;
    assert_int_equal(statvfs(".", &disk), 0);
    if ((uint64_t)disk.f_bavail * disk.f_frsize < 4 * far) {
        print_message("skipped: reserving 4 GiB would crowd this disk\n");
        skip();
    }
    gk_sink *sink;
    assert_ok(gk_sink_open("out.gguf", far + 3, NULL, &sink, &last_error));
    assert_ok(gk_sink_write(sink, far, "end", 3, &last_error));
    assert_ok(publish_and_close(sink));

    char tail[8];
    int fd = open("out.gguf", O_RDONLY);
    assert_int_equal(pread(fd, tail, sizeof tail, (off_t)far), 3);
    assert_memory_equal(tail, "end", 3);
    close(fd);
}

static void options_of_a_later_release_must_be_unset(void **state)
{
    (void)state;
    struct {
        gk_output_options known;
        uint64_t added;
    } later = {.known.size = sizeof later};
    assert_ok(try_open("out.gguf", 10, &later.known));
    later.added = 1;
    assert_fails(try_open("out.gguf", 10, &later.known), GK_ERR_UNSUPPORTED, "this release");
    assert_fails(try_open("out.gguf", 10, &(gk_output_options){.force = true}), GK_ERR_ARGUMENT, "size");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(it_appears_when_published),
        SCRATCH_TEST(an_earlier_output_needs_force_and_lasts_until_the_end),
        SCRATCH_TEST(the_loser_of_a_race_replaces_nothing),
        SCRATCH_TEST(a_kill_leaves_nothing_that_passes_for_a_model),
        SCRATCH_TEST(an_input_is_refused_by_any_name),
        SCRATCH_TEST(only_a_regular_file_is_replaced),
        SCRATCH_TEST(a_size_limit_fails_at_once_and_with_no_signal),
        SCRATCH_TEST(a_file_larger_than_any_disk_fails_at_once),
        SCRATCH_TEST(it_writes_past_4_gib),
        SCRATCH_TEST(options_of_a_later_release_must_be_unset),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
