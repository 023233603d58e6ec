/* The part of NVML that NVIDIA's container toolkit and Mesos's isolator call. */
#include <stdio.h>
#include <string.h>

#include "cards.h"

enum { SUCCESS = 0, INVALID_ARGUMENT = 2, NOT_FOUND = 6 };
typedef const struct card *device;
#define ALSO(alias_name, name) extern __typeof__(name) alias_name __attribute__((alias(#name)))

static int copy(char *target, unsigned size, const char *text)
{
    snprintf(target, size, "%s", text);
    return SUCCESS;
}

int nvmlInit(void) { return SUCCESS; }
int nvmlShutdown(void) { return SUCCESS; }
const char *nvmlErrorString(int code) { return code ? "Not Found" : "Success"; }
int nvmlSystemGetDriverVersion(char *text, unsigned size) { return copy(text, size, VERSION); }
int nvmlDeviceGetUUID(device card, char *text, unsigned size) { return copy(text, size, card->uuid); }
int nvmlDeviceGetName(device card, char *text, unsigned size) { return copy(text, size, card->model); }
int nvmlDeviceGetIndex(device card, unsigned *index) { return *index = card - CARDS, SUCCESS; }
int nvmlDeviceGetMinorNumber(device card, unsigned *minor) { return *minor = card->node.minor, SUCCESS; }
int nvmlDeviceIsMigDeviceHandle(device card, unsigned *is_mig) { return *is_mig = 0, SUCCESS; }

int nvmlDeviceGetCount(unsigned *count)
{
    for (*count = 0; nth_card(*count);)
        ++*count;
    return SUCCESS;
}

int nvmlDeviceGetHandleByIndex(unsigned index, device *card)
{
    return (*card = nth_card(index)) ? SUCCESS : INVALID_ARGUMENT;
}

int nvmlDeviceGetHandleByUUID(const char *uuid, device *card)
{
    for (unsigned n = 0; (*card = nth_card(n)); n++)
        if (!strcmp((*card)->uuid, uuid))
            return SUCCESS;
    return NOT_FOUND;
}

struct pci_info {
    char legacy_id[16];
    unsigned domain, bus, device, device_id, subsystem_id;
    char id[32];
};

int nvmlDeviceGetPciInfo_v3(device card, struct pci_info *info)
{
    *info = (struct pci_info){.bus = 0xf0 + (card - CARDS)};
    sprintf(info->id, "00000000:%02X:00.0", info->bus);
    return SUCCESS;
}

ALSO(nvmlInit_v2, nvmlInit);
ALSO(nvmlDeviceGetCount_v2, nvmlDeviceGetCount);
ALSO(nvmlDeviceGetHandleByIndex_v2, nvmlDeviceGetHandleByIndex);
