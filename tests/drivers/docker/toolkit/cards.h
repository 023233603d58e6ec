/* The cards of cards.json. */
#include "devices.h"

static const struct card {
    const char *uuid, *model;
    unsigned long megabytes;
    struct gpu node;
} CARDS[] = {
    {"GPU-aaaaaaaa-0000-0000-0000-000000000000", "Tesla T4", 15360, {"/dev/nvidia302", 302}},
    {"GPU-bbbbbbbb-0000-0000-0000-000000000000", "Tesla T4", 15360, {"/dev/nvidia300", 300}},
    {"GPU-cccccccc-0000-0000-0000-000000000000", "NVIDIA A100-SXM4-40GB", 40960, {"/dev/nvidia303", 303}},
    {"GPU-dddddddd-0000-0000-0000-000000000000", "NVIDIA A100-SXM4-40GB", 40960, {"/dev/nvidia301", 301}},
};
enum { CARD_COUNT = sizeof CARDS / sizeof *CARDS };

/* Returns the nth of the cards that this process may open, or NULL. */
static const struct card *nth_card(unsigned n)
{
    for (const struct card *card = CARDS; card < CARDS + CARD_COUNT; card++)
        if (may_open(&card->node) && !n--)
            return card;
    return NULL;
}
