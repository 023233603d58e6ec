/* Prepares the process that becomes a task's command. All of these exit on failure. */
#include <stdbool.h>

struct options;

/* Returns whether the variable is 1, and hides it from the command. */
bool take_setting(const char *name);

/* Makes this process the terminal's foreground group, sets the size, and writes the marker. */
void take_terminal(const struct options *options);

/* Applies the mounts, the user and the variables, and executes the command. */
_Noreturn void become_command(const struct options *options, const char *sandbox);
