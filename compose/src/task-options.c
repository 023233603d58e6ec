#include "task-options.h"

#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "task-data.h"

static char **next_word;

static char *value_of(const char *option)
{
    if (!*next_word)
        errx(CANNOT_RUN, "%s lacks a value", option);
    return *next_word++;
}

static void add_mount(struct options *options, const char *option, bool is_copy, bool is_workdir)
{
    struct task_mount new = {.is_copy = is_copy, .is_workdir = is_workdir};
    new.source = value_of(option);
    new.target = value_of(option);
    const char *mode = is_workdir ? "rw" : value_of(option);
    new.is_read_only = !strcmp(mode, "ro");
    if (!new.is_read_only && strcmp(mode, "rw"))
        errx(CANNOT_RUN, "the mode of %s is rw or ro, not %s", option, mode);
    /* A folder's path is shorter than any path inside it. */
    int at = options->mount_count++;
    for (; at && strlen(options->mounts[at - 1].target) > strlen(new.target); at--)
        options->mounts[at] = options->mounts[at - 1];
    options->mounts[at] = new;
}

static struct winsize parse_window(const char *text)
{
    struct winsize window = {0};
    char rest;
    if (sscanf(text, "%hu,%hu%c", &window.ws_row, &window.ws_col, &rest) != 2)
        errx(CANNOT_RUN, "--tty takes ROWS,COLUMNS, not %s", text);
    return window;
}

struct options parse_options(int argc, char **argv)
{
    struct options options = {
        .mounts = calloc(argc, sizeof *options.mounts), .variables = calloc(argc, sizeof(char *))};
    if (!options.mounts || !options.variables)
        err(CANNOT_RUN, "calloc");
    char **variable = options.variables, *option;
    for (next_word = argv + 1; (option = *next_word++) && strcmp(option, "--");) {
        if (!strcmp(option, "--env")) {
            *variable++ = value_of(option);
        } else if (!strcmp(option, "--env-from-data")) {
            options.secret_variables = variables_in_data();
        } else if (!strcmp(option, "--user")) {
            options.user = value_of(option);
        } else if (!strcmp(option, "--folder") || !strcmp(option, "--copy")) {
            add_mount(&options, option, !strcmp(option, "--copy"), true);
        } else if (!strcmp(option, "--mount") || !strcmp(option, "--mount-copy")) {
            add_mount(&options, option, !strcmp(option, "--mount-copy"), false);
        } else if (!strcmp(option, "--stdin")) {
            options.has_stdin = true;
        } else if (!strcmp(option, "--tty")) {
            options.has_terminal = true;
            options.window = parse_window(value_of(option));
        } else {
            errx(CANNOT_RUN, "unknown option %s", option);
        }
    }
    if (!option || !*next_word)
        errx(CANNOT_RUN, "there is no command");
    options.command = next_word;
    return options;
}
