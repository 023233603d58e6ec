/* Hands a folder from one container to another, as a detached mount over a Unix socket.
 *
 * A running container cannot be given a new bind mount. So meslab-share runs in a container that
 * has the user's folder, and each task asks it for a copy of that mount. This needs Linux 5.2.
 * These exit on failure, unless they say otherwise.
 */
#include <stdbool.h>

/* Returns a listening socket. */
int offer_folder(const char *socket_path);

/* Answers one task. */
void hand_over_folder(int listener, const char *folder);

/* Hides later mounts from all but this process and its children. Returns -1 on failure, else 0. */
int make_mounts_private(void);

/* Returns the offered folder as a detached mount. The target is only for messages. */
int receive_folder(const char *socket_path, const char *target);

/* The same for a folder that this container has, as it has the copy of one on another machine. */
int clone_folder(const char *folder, const char *target);

/* Mounts a detached folder or file, and creates the target if that is missing. */
void attach_folder(int tree, const char *target, bool read_only);
