/* UTF-8, escapes, and the error messages that are made with them. */
#include "libgguf/base/error.h"
#include "libgguf/base/text.h"
#include "tests/unit/harness.h"

#include <ggufkit/message.h>

#include <errno.h>
#include <string.h>

static void only_well_formed_utf8_decodes(void **state)
{
    (void)state;
    static const struct {
        const char *bytes;
        uint32_t code; /* 0 for none */
    } cases[] = {
        {"\x7f", 0x7f},
        {"\xc2\x80", 0x80},
        {"\xed\x9f\xbf", 0xd7ff},
        {"\xf4\x8f\xbf\xbf", 0x10ffff},
        {"\x80", 0},             /* no lead byte */
        {"\xe2\x96", 0},         /* cut short */
        {"\xe2\x28\xa1", 0},     /* no continuation byte */
        {"\xc0\x9b", 0},         /* overlong */
        {"\xe0\x9f\xbf", 0},     /* overlong */
        {"\xed\xa0\x80", 0},     /* a surrogate */
        {"\xf4\x90\x80\x80", 0}, /* past the last character */
        {"\xf8\x90\x80\x80", 0},
    };
    for (size_t i = 0; i < GK_COUNT_OF(cases); i++) {
        uint32_t code = 0;
        size_t length = strlen(cases[i].bytes);
        assert_int_equal(gk_utf8_decode(cases[i].bytes, length, &code), cases[i].code ? length : 0);
        assert_int_equal(code, cases[i].code);
    }
}

static void controls_and_bad_bytes_are_escaped(void **state)
{
    (void)state;
    const char text[] = "a\0\n\x1b\x7f\xc2\x9b\xe2\x80\xa8\xff\xc3\xa9";
    char out[64];
    assert_int_equal(gk_escape(out, sizeof out, text, sizeof text - 1), sizeof text - 1);
    assert_string_equal(out, "a\\x00\\n\\x1b\\x7f\\u009b\\u2028\\xff\xc3\xa9");
}

static void escaping_stops_between_characters(void **state)
{
    (void)state;
    char out[8];
    assert_int_equal(gk_escape(out, sizeof out, "abcdef\xc3\xa9", 8), 6);
    assert_string_equal(out, "abcdef");
    assert_int_equal(gk_escape(out, sizeof out, "abcd\x1b", 5), 4);
    assert_string_equal(out, "abcd");
}

static void a_message_gains_places_and_holds_no_controls(void **state)
{
    (void)state;
    gk_error err;
    assert_int_equal(gk_fail_system(&err, ENOSPC, "cannot %s", "write"), GK_ERR_IO);
    assert_int_equal(gk_fail_in(&err, GK_ERR_IO, "tensor '%s'", "a\x1b[2J"), GK_ERR_IO);
    gk_fail_in(&err, GK_ERR_IO, "m.gguf");
    assert_string_equal(err.message, "m.gguf: tensor 'a\\x1b[2J': cannot write: No space left on device");
    assert_int_equal(gk_fail_in(NULL, gk_fail(NULL, GK_ERR_FORMAT, "cause"), "place"), GK_ERR_FORMAT);
}

static void a_long_message_keeps_both_ends(void **state)
{
    (void)state;
    static const char *const fillers[] = {"ab", "\xc3\xa9", "\x1b\n"};
    for (size_t i = 0; i < GK_COUNT_OF(fillers); i++) {
        char path[20001] = "";
        for (size_t at = 0; at + 2 < sizeof path; at += 2)
            memcpy(path + at, fillers[i], 2);
        gk_error err;
        gk_fail(&err, GK_ERR_FORMAT, "the cause");
        gk_fail_in(&err, GK_ERR_FORMAT, "/start/%s", path);
        size_t length = strlen(err.message);
        assert_memory_equal(err.message, "/start/", 7);
        assert_non_null(strstr(err.message, "..."));
        assert_string_equal(err.message + length - strlen(": the cause"), ": the cause");

        char again[sizeof err.message];
        gk_escape(again, sizeof again, err.message, length);
        assert_string_equal(again, err.message);
    }
}

static const char *spell_replace(void *context, const char *id)
{
    return strcmp(id, "replace") == 0 ? context : NULL;
}

static void only_known_ids_are_respelt(void **state)
{
    (void)state;
    char spelling[] = "force=True";
    const char *message = "`x y` `other`, a`replace` 'a `replace` b' it's (`replace`) `replace";
    const char *expected = "`x y` `other`, a`replace` 'a `replace` b' it's (force=True) `replace";
    char out[96];
    for (size_t size = sizeof out; size > 0; size--) {
        assert_int_equal(gk_message_respell(out, size, message, spell_replace, spelling), strlen(expected));
        assert_int_equal(strlen(out), size > strlen(expected) ? strlen(expected) : size - 1);
        assert_memory_equal(out, expected, strlen(out));
    }
    assert_int_equal(gk_message_respell(NULL, 0, message, spell_replace, spelling), strlen(expected));
    assert_int_equal(gk_message_respell(out, sizeof out, "", spell_replace, spelling), 0);
    assert_string_equal(out, "");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_known_ids_are_respelt),
        cmocka_unit_test(only_well_formed_utf8_decodes),
        cmocka_unit_test(controls_and_bad_bytes_are_escaped),
        cmocka_unit_test(escaping_stops_between_characters),
        cmocka_unit_test(a_message_gains_places_and_holds_no_controls),
        cmocka_unit_test(a_long_message_keeps_both_ends),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
