/* usage: meslab-supervise COMMAND [ARGUMENT...]
 *
 * Runs the agent, passes signals on to it, and exits as it does. If the script restart-agent has
 * ended it, runs it again instead, so the container and its tasks outlive the agent's process.
 * A shell's `&` would not do: the agent and its tasks would ignore SIGINT and SIGQUIT.
 */
#include <err.h>
#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#define PID_FILE "/run/meslab/agent.pid"
#define RESTART_FILE "/run/meslab/restart"

static void write_pid(pid_t pid)
{
    FILE *file = fopen(PID_FILE ".new", "w");
    if (!file || fprintf(file, "%d\n", pid) < 0 || fclose(file) || rename(PID_FILE ".new", PID_FILE))
        warn(PID_FILE);
}

static int wait_for(pid_t child, const sigset_t *blocked)
{
    for (int number, status;;) {
        sigwait(blocked, &number);
        if (number != SIGCHLD)
            kill(child, number);
        else if (waitpid(child, &status, WNOHANG) == child)
            return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
    }
}

int main(int argc, char **argv)
{
    if (argc < 2)
        errx(2, "usage: meslab-supervise COMMAND [ARGUMENT...]");
    sigset_t all, before;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, &before);
    for (;;) {
        pid_t child = fork();
        if (child < 0)
            err(1, "fork");
        if (child == 0) {
            sigprocmask(SIG_SETMASK, &before, NULL);
            execvp(argv[1], argv + 1);
            err(127, "%s", argv[1]);
        }
        write_pid(child);
        int exit_code = wait_for(child, &all);
        if (unlink(RESTART_FILE))
            return exit_code;
        fputs("meslab: restarting the agent\n", stderr);
    }
}
