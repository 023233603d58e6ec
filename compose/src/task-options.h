/* The command line of meslab-task, which task.c describes. */
#include <stdbool.h>
#include <sys/ioctl.h>

enum { CANNOT_RUN = 126, NOT_FOUND = 127 };

struct task_mount {
    const char *source, *target;
    bool is_copy; /* the source is a folder, and not a socket */
    bool is_read_only, is_workdir;
    int tree; /* the detached mount */
};

struct options {
    struct task_mount *mounts; /* sorted so that none hides another */
    int mount_count;
    char *user;
    char **variables; /* ends with NULL, as the command does */
    char **secret_variables; /* the same, or NULL */
    char **command;
    bool has_stdin, has_terminal;
    struct winsize window;
};

/* Exits if the words are wrong. */
struct options parse_options(int argc, char **argv);
