/* Takes the place of one of Mesos's executors, and runs it with the web guard.
 *
 * An executor listens on a port of its own, and gets none of the agent's environment. The
 * script guard-executors has moved FOLDER/NAME to FOLDER.real/NAME. A shell would not do here: it
 * drops some of the task's variables.
 */
#include <err.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <unistd.h>

#include "web-guard.h"

#define GUARD "/opt/meslab/guard/native.so"

int main(int argc, char **argv)
{
    char own[PATH_MAX], *real, *preloaded;
    const char *others = getenv("LD_PRELOAD");
    if (!realpath((const char *)getauxval(AT_EXECFN), own))
        err(127, "%s", argv[0]);
    const char *name = strrchr(own, '/');
    if (asprintf(&real, "%.*s.real%s", (int)(name - own), own, name) < 0 ||
        asprintf(&preloaded, GUARD "%s%s", others ? ":" : "", others ? others : "") < 0 ||
        setenv("LD_PRELOAD", preloaded, 1) || setenv(ONCE_VARIABLE, "1", 1))
        err(127, "%s", own);
    execv(real, argv);
    err(127, "%s", real);
}
