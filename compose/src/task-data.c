/* Mesos shows a task's arguments, environment and secrets in its endpoints and in the command lines
 * of its helpers. It shows `data` nowhere, but its executor does not pass `data` on either. So this
 * reads the ContainerConfig that the agent checkpoints for a container, with mode 0600, until the
 * container ends. That file is a length of four bytes and a protocol buffer.
 */
#include "task-data.h"

#include <err.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "task-options.h"

enum { CONFIG_TASK_INFO = 9, TASK_INFO_DATA = 6 };
enum { VARINT = 0, FIXED64 = 1, BYTES = 2, FIXED32 = 5 };

struct bytes {
    char *start, *end;
};

static _Noreturn void fail(void)
{
    errx(CANNOT_RUN, "the agent's record of this task lacks the variables of --env");
}

static uint64_t take_varint(struct bytes *rest)
{
    uint64_t value = 0;
    for (int shift = 0; shift < 64 && rest->start < rest->end; shift += 7) {
        unsigned char byte = *rest->start++;
        value |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80)
            return value;
    }
    fail();
}

static struct bytes field_of(struct bytes message, unsigned number)
{
    for (;;) {
        uint64_t key = take_varint(&message), type = key & 7, size = type == FIXED64 ? 8 : 4;
        if (type == VARINT) {
            take_varint(&message);
            continue;
        }
        if (type == BYTES)
            size = take_varint(&message);
        if (size > (uint64_t)(message.end - message.start))
            fail();
        if (type == BYTES && key >> 3 == number)
            return (struct bytes){message.start, message.start + size};
        message.start += size;
    }
}

/* meslab/plan/flags.py puts an agent's runtime_dir beside its work_dir. */
static int open_config(void)
{
    const char *sandbox = getenv("MESOS_DIRECTORY");
    const char *work_dir = sandbox ? strstr(sandbox, "/work/slaves/") : NULL;
    char *path, *through_executor;
    if (!work_dir
        || asprintf(&path, "%.*s/run/containers%s/config", (int)(work_dir - sandbox), sandbox,
               strrchr(sandbox, '/')) < 0
        || asprintf(&through_executor, "/proc/%d/root%s", getppid(), path) < 0)
        fail();
    int file = open(path, O_RDONLY);
    /* A task with an image does not have the agent's files, but its executor does. */
    if (file < 0 && (file = open(through_executor, O_RDONLY)) < 0)
        err(CANNOT_RUN, "cannot read the variables of --env from %s", path);
    return file;
}

static struct bytes read_config(void)
{
    int file = open_config();
    struct stat status;
    char *content;
    if (fstat(file, &status) || status.st_size < 4 || !(content = malloc(status.st_size))
        || read(file, content, status.st_size) != status.st_size)
        fail();
    close(file);
    return (struct bytes){content + 4, content + status.st_size};
}

char **variables_in_data(void)
{
    struct bytes data = field_of(field_of(read_config(), CONFIG_TASK_INFO), TASK_INFO_DATA);
    char **variables = calloc(data.end - data.start + 1, sizeof *variables), **next = variables;
    if (!variables || data.start == data.end || data.end[-1])
        fail();
    for (char *each = data.start; each < data.end; each += strlen(each) + 1)
        *next++ = each;
    return variables;
}
