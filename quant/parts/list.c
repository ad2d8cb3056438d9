#include "quant/parts/list.h"

#include <inttypes.h>
#include <stdio.h>

gk_part_list gk_parts_list(const bool *is_listed, uint32_t n_parts)
{
    uint32_t count = 0;
    for (uint32_t i = 1; i <= n_parts; i++)
        count += is_listed[i];
    gk_part_list list = {""};
    const char *before = count == 1 ? "part " : "parts ";
    size_t length = 0;
    for (uint32_t last = 1; last <= n_parts; last++) {
        if (!is_listed[last])
            continue;
        const size_t room = sizeof list.text - length;
        if (room < sizeof ",4294967295-4294967295,...") {
            snprintf(list.text + length, room, ",...");
            break;
        }
        const uint32_t first = last;
        while (last < n_parts && is_listed[last + 1])
            last++;
        length +=
            (size_t)(first == last ? snprintf(list.text + length, room, "%s%" PRIu32, before, first)
                                   : snprintf(list.text + length, room, "%s%" PRIu32 "-%" PRIu32, before, first, last));
        before = ",";
    }
    return list;
}
