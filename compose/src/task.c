/* usage: meslab-task [OPTION]... -- COMMAND
 *
 * Runs the command of `meslab run`, in any image, and exits as it did.
 *
 *   --folder SOCKET PATH            mounts the folder that meslab-share offers, and starts in it
 *   --copy FOLDER PATH              does the same for a folder of this container
 *   --mount SOCKET PATH rw|ro       only mounts; it may be repeated
 *   --mount-copy FOLDER PATH rw|ro  does the same for a folder of this container
 *   --user UID,GID,GID...
 *   --env NAME=VALUE
 *   --env-from-data                 then sets the variables in the TaskInfo's `data`, which are
 *                                   secret: each is NAME=VALUE and a NUL
 *   --stdin                         waits for a writer on the sandbox's FIFO `stdin`, and reads it
 *   --tty ROWS,COLUMNS              runs the command in the foreground of Mesos's terminal
 *
 * Settings that an older image may ignore are environment variables:
 *
 *   MESLAB_MEM=MEGABYTES  makes /dev/shm at least that large, where mounting is permitted
 *   MESLAB_ONE_STREAM=1   sends the command's stderr to its stdout
 *   MESLAB_NAME_GPUS=1    lists the task's GPU devices in the sandbox's file task-gpus
 *
 * Mesos logs into the sandbox's stderr, so the command's own is also copied to task-stderr. The
 * command writes to pipes: given the files themselves, `echo >/dev/stderr` would empty them.
 */
#include <err.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <termios.h>
#include <unistd.h>

#include "task-options.h"
#include "task-setup.h"

/* How long what the command leaves running, such as a `tee`, may go on writing. */
static const struct itimerval last_words = {.it_value = {.tv_usec = 500000}};

static void set_signals_blocked(int how)
{
    sigset_t all;
    sigfillset(&all);
    sigprocmask(how, &all, NULL);
}

static pid_t fork_or_exit(void)
{
    pid_t child = fork();
    if (child < 0)
        err(CANNOT_RUN, "fork");
    return child;
}

/* Makes stdin a pipe that a child fills from the FIFO. Given the FIFO itself, a command that opens
 * /dev/stdin after the writer has finished would wait forever. */
static void read_stdin_from_fifo(int sandbox)
{
    int fifo, ends[2];
    if (mkfifoat(sandbox, "stdin", 0600) || (fifo = openat(sandbox, "stdin", O_RDONLY)) < 0
        || pipe(ends))
        err(CANNOT_RUN, "cannot open the task's stdin");
    if (fork_or_exit() == 0) {
        set_signals_blocked(SIG_BLOCK);
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        close(ends[0]);
        while (splice(fifo, NULL, ends[1], NULL, 1 << 16, 0) > 0)
            continue;
        _exit(0);
    }
    dup2(ends[0], STDIN_FILENO);
    close(ends[0]);
    close(ends[1]);
    close(fifo);
}

static void write_all(int fd, const char *data, ssize_t size)
{
    for (ssize_t done; size > 0; data += done, size -= done)
        if ((done = write(fd, data, size)) < 0)
            err(1, "cannot keep the task's output");
}

/* Marks the pipe with -1 at its end. */
static void copy(struct pollfd *pipe, int to, int also_to)
{
    static char data[1 << 20]; /* the largest pipe, so that one read empties it */
    if (!pipe->revents)
        return;
    ssize_t size = read(pipe->fd, data, sizeof data);
    if (size <= 0)
        pipe->fd = -1;
    write_all(to, data, size);
    if (also_to >= 0)
        write_all(also_to, data, size);
}

static int exit_as(int status)
{
    if (WIFEXITED(status))
        return WEXITSTATUS(status);
    sigset_t fatal;
    sigemptyset(&fatal);
    sigaddset(&fatal, WTERMSIG(status));
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    signal(WTERMSIG(status), SIG_DFL);
    raise(WTERMSIG(status));
    sigprocmask(SIG_UNBLOCK, &fatal, NULL);
    return 128 + WTERMSIG(status);
}

/* Keeps the executor's last log lines off the terminal, as none of its settings can. It is in the
 * background, and in the session leader's group, so with TOSTOP its writes fail and do not stop it.
 */
static void silence_executor(void)
{
    struct termios modes;
    if (getpgrp() == getsid(0) && !tcgetattr(STDIN_FILENO, &modes)) {
        modes.c_lflag |= TOSTOP;
        tcsetattr(STDIN_FILENO, TCSANOW, &modes);
    }
}

/* Returns the command's wait status. */
static int run_on_terminal(const struct options *options, const char *sandbox)
{
    int status;
    pid_t command = fork_or_exit();
    if (command == 0) {
        take_terminal(options); /* while SIGTTOU is still blocked */
        set_signals_blocked(SIG_UNBLOCK);
        become_command(options, sandbox);
    }
    for (;;) {
        if (waitpid(command, &status, WUNTRACED) < 0)
            err(1, "waitpid");
        if (!WIFSTOPPED(status))
            break;
        if (WSTOPSIG(status) == SIGTSTP) /* no shell is there to resume it after Ctrl-Z */
            kill(-command, SIGCONT);
    }
    silence_executor();
    return status;
}

/* Returns the command's wait status. */
static int run_on_pipes(
    const struct options *options, const char *sandbox, int own_errors, bool one_stream)
{
    int out[2], errors[2], status = 0;
    if (pipe2(out, O_CLOEXEC) || pipe2(errors, O_CLOEXEC))
        err(CANNOT_RUN, "pipe");
    pid_t command = fork_or_exit();
    if (command == 0) {
        set_signals_blocked(SIG_UNBLOCK);
        dup2(out[1], STDOUT_FILENO);
        dup2(one_stream ? out[1] : errors[1], STDERR_FILENO);
        become_command(options, sandbox);
    }
    close(out[1]);
    close(errors[1]);

    sigset_t signals;
    sigfillset(&signals);
    struct pollfd watched[] = {
        {out[0], POLLIN}, {errors[0], POLLIN}, {signalfd(-1, &signals, 0), POLLIN}};
    while (command || watched[0].fd >= 0 || watched[1].fd >= 0) {
        struct signalfd_siginfo received;
        if (poll(watched, 3, -1) < 0)
            continue;
        copy(&watched[0], STDOUT_FILENO, -1);
        copy(&watched[1], own_errors, STDERR_FILENO);
        if (!watched[2].revents || read(watched[2].fd, &received, sizeof received) <= 0)
            continue;
        if (!command && received.ssi_signo == SIGALRM)
            break;
        if (command && waitpid(command, &status, WNOHANG) > 0) {
            command = 0;
            setitimer(ITIMER_REAL, &last_words, NULL);
        }
    }
    return status;
}

int main(int argc, char **argv)
{
    const char *sandbox = getenv("MESOS_SANDBOX");
    if (!sandbox)
        errx(CANNOT_RUN, "this runs only as a Mesos task");
    /* First, since without task-stderr the client shows Mesos's stderr, where the complaint is. */
    struct options options = parse_options(argc, argv);
    bool one_stream = take_setting("MESLAB_ONE_STREAM");
    int folder = open(sandbox, O_PATH | O_CLOEXEC);
    int own_errors = openat(folder, "task-stderr", O_WRONLY | O_CREAT | O_CLOEXEC, 0644);
    if (own_errors < 0)
        err(CANNOT_RUN, "%s/task-stderr", sandbox);

    for (int number = 1; number < NSIG; number++)
        signal(number, SIG_DFL);
    set_signals_blocked(SIG_UNBLOCK); /* so that SIGTERM ends the wait for the FIFO's writer */
    if (options.has_stdin && !options.has_terminal)
        read_stdin_from_fifo(folder);
    /* Mesos signals every process of a task. This one stays, for the command's last output. */
    set_signals_blocked(SIG_BLOCK);
    return exit_as(options.has_terminal ? run_on_terminal(&options, sandbox)
                                        : run_on_pipes(&options, sandbox, own_errors, one_stream));
}
