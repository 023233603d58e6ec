#include "task-setup.h"

#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "devices.h"
#include "folder.h"
#include "task-options.h"

enum { MAX_IDS = 1024 };

static const char MARKER[] = "\036meslab\036", SHARED_MEMORY[] = "/dev/shm";

bool take_setting(const char *name)
{
    const char *value = getenv(name);
    bool is_on = value && !strcmp(value, "1");
    unsetenv(name);
    return is_on;
}

void take_terminal(const struct options *options)
{
    /* Mesos's executor leads the session. In its group, Ctrl-C would end the executor too. */
    if (setpgid(0, 0) || tcsetpgrp(STDIN_FILENO, getpid())
        || ioctl(STDIN_FILENO, TIOCSWINSZ, &options->window)
        || write(STDOUT_FILENO, MARKER, strlen(MARKER)) < 0)
        err(CANNOT_RUN, "cannot take the task's terminal");
}

static void name_gpus(const char *sandbox)
{
    struct gpu *gpus;
    unsigned count = list_gpus(&gpus);
    int folder = open(sandbox, O_PATH | O_CLOEXEC);
    int file = openat(folder, "task-gpus.partial", O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644);
    bool failed = file < 0;
    for (unsigned i = 0; i < count && !failed; i++) {
        const char *name = gpus[i].path + strlen("/dev/"), *number = name + strlen("nvidia");
        /* Unlike open(), access() asks the devices cgroup without waking the card's driver. */
        if (!number[strspn(number, "0123456789")] && !access(gpus[i].path, R_OK | W_OK))
            failed = dprintf(file, "%s\n", name) < 0;
    }
    if (failed || close(file) || renameat(folder, "task-gpus.partial", folder, "task-gpus"))
        err(CANNOT_RUN, "%s/task-gpus", sandbox);
}

static void enlarge_shared_memory(const char *megabytes)
{
    double wanted = strtod(megabytes, NULL) * (1 << 20);
    struct statvfs now;
    char settings[64];
    /* A tmpfs with no limit has no blocks. */
    if (!(wanted >= 1) || statvfs(SHARED_MEMORY, &now) || !now.f_blocks
        || (double)now.f_blocks * now.f_frsize >= wanted)
        return;
    snprintf(settings, sizeof settings, "mode=1777,size=%.0f", wanted);
    if (!make_mounts_private())
        mount("shm", SHARED_MEMORY, "tmpfs", MS_NOSUID | MS_NODEV, settings);
}

/* Returns a descriptor of the working directory, or -1 if there is none. */
static int mount_folders(const struct options *options)
{
    struct task_mount *each, *end = options->mounts + options->mount_count;
    int workdir = -1;
    if (options->mount_count && make_mounts_private())
        err(CANNOT_RUN, "cannot mount the folder %s", options->mounts->target);
    /* All are fetched first, since a mount may hide the source of the next one. */
    for (each = options->mounts; each < end; each++)
        each->tree = (each->is_copy ? clone_folder : receive_folder)(each->source, each->target);
    for (each = options->mounts; each < end; each++) {
        attach_folder(each->tree, each->target, each->is_read_only);
        if (each->is_workdir) {
            workdir = each->tree;
            setenv("PWD", each->target, 1);
        }
    }
    return workdir;
}

static void become_user(const struct options *options, const char *sandbox)
{
    gid_t ids[MAX_IDS];
    int count = 0;
    for (char *id = strtok(options->user, ","); id && count < MAX_IDS; id = strtok(NULL, ","))
        ids[count++] = strtoul(id, NULL, 10);
    /* Only the owner of a pipe or a terminal may open it again, as /dev/stdout does. */
    if (count < 2 || chown(sandbox, ids[0], ids[1]) || fchown(STDOUT_FILENO, ids[0], ids[1])
        || fchown(STDERR_FILENO, ids[0], ids[1])
        || (options->has_stdin && fchown(STDIN_FILENO, ids[0], ids[1]))
        || setgroups(count - 1, ids + 1) || setgid(ids[1]) || setuid(ids[0]))
        err(CANNOT_RUN, "cannot become the user");
    setenv("HOME", sandbox, 1);
}

void become_command(const struct options *options, const char *sandbox)
{
    struct stat home;
    if (take_setting("MESLAB_NAME_GPUS"))
        name_gpus(sandbox);
    if (getenv("MESLAB_MEM"))
        enlarge_shared_memory(getenv("MESLAB_MEM"));
    int workdir = mount_folders(options);
    setenv("HOME", !stat("/root", &home) && S_ISDIR(home.st_mode) ? "/root" : sandbox, 0);
    if (options->user)
        become_user(options, sandbox);
    for (char **variable = options->variables; *variable; variable++)
        putenv(*variable);
    for (char **variable = options->secret_variables; variable && *variable; variable++)
        putenv(*variable);
    if (workdir >= 0 && fchdir(workdir))
        err(CANNOT_RUN, "cannot enter the folder");
    execvp(*options->command, options->command);
    err(errno == ENOENT ? NOT_FOUND : CANNOT_RUN, "%s", *options->command);
}
