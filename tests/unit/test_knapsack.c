/* The choice of types within a size, against trying every choice. */
#include "quant/budget/knapsack.h"

#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include <cmocka.h>

enum {
    N_MENUS = 6,
    N_OPTIONS = 5,
};

static uint64_t random_below(uint64_t limit)
{
    static uint64_t state = 1;
    state = state * 6364136223846793005U + 1442695040888963407U;
    return (state >> 33) % limit;
}

/* As with real types, each bit divides the damage by about four. */
static gk_option_set random_menu(uint64_t n_weights)
{
    gk_option_set menu = {.count = N_OPTIONS};
    const double sensitivity = (double)(1 + random_below(100));
    for (size_t i = 0; i < N_OPTIONS; i++) {
        const uint64_t quarter_bits = 8 + random_below(24);
        const double damage = sensitivity * (double)(50 + random_below(50)) * exp2(-0.5 * (double)quarter_bits);
        menu.options[i] = (gk_option){(gk_type)i, n_weights * quarter_bits, damage};
    }
    return menu;
}

static gk_option sum_of(const gk_option_set *menus, size_t n_menus)
{
    gk_option sum = {0};
    for (const gk_option_set *menu = menus; menu < menus + n_menus; menu++) {
        sum.bytes += menu->options[menu->chosen].bytes;
        sum.damage += menu->options[menu->chosen].damage;
    }
    return sum;
}

static double least_damage(gk_option_set *menus, uint64_t most_bytes)
{
    double least = INFINITY;
    for (size_t i = 0; i < N_MENUS;) {
        const gk_option sum = sum_of(menus, N_MENUS);
        least = sum.bytes <= most_bytes && sum.damage < least ? sum.damage : least;
        for (i = 0; i < N_MENUS && ++menus[i].chosen == N_OPTIONS; i++)
            menus[i].chosen = 0;
    }
    return least;
}

static void it_finds_what_a_full_search_does(void **state)
{
    (void)state;
    for (int round = 0; round < 100; round++) {
        gk_option_set all[N_MENUS];
        gk_option_set pruned[N_MENUS];
        for (size_t i = 0; i < N_MENUS; i++) {
            all[i] = pruned[i] = random_menu(i == 0 ? 50000 : 1000 + random_below(9000));
            gk_option_set_prune(&pruned[i]);
        }
        const uint64_t least = sum_of(pruned, N_MENUS).bytes;
        const uint64_t room = round == 0 ? 0 : random_below(least);
        assert_int_equal(gk_knapsack_solve(pruned, N_MENUS, room, room, NULL), GK_OK);
        const gk_option sum = sum_of(pruned, N_MENUS);
        assert_true(sum.bytes <= least + room);
        assert_true(sum.damage <= 1.005 * least_damage(all, least + room));
    }
}

static void many_equal_tensors_still_fill_the_room(void **state)
{
    (void)state;
    const size_t n_menus = 20000;
    const uint64_t room = 1234567;
    gk_option_set *menus = calloc(n_menus, sizeof *menus);
    assert_non_null(menus);
    for (size_t i = 0; i < n_menus; i++)
        menus[i] = (gk_option_set){.options = {{.bytes = 0, .damage = 2}, {.bytes = 100, .damage = 1}}, .count = 2};
    assert_int_equal(gk_knapsack_solve(menus, n_menus, room, 0, NULL), GK_OK);
    assert_int_equal(sum_of(menus, n_menus).bytes, room / 100 * 100);
    free(menus);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(it_finds_what_a_full_search_does),
        cmocka_unit_test(many_equal_tensors_still_fill_the_room),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
