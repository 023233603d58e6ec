/* usage: meslab-share FOLDER SOCKET
 *
 * Offers a folder to tasks until stdin closes, as it does when `meslab run` ends in any way.
 */
#include <err.h>
#include <poll.h>
#include <stdio.h>
#include <unistd.h>

#include "folder.h"

int main(int argc, char **argv)
{
    if (argc != 3)
        errx(2, "usage: meslab-share FOLDER SOCKET");
    struct pollfd watched[] = {{STDIN_FILENO, POLLIN}, {offer_folder(argv[2]), POLLIN}};
    puts("ready");
    fflush(stdout);
    while (poll(watched, 2, -1) > 0 && !watched[0].revents)
        hand_over_folder(watched[1].fd, argv[1]);
    return unlink(argv[2]) != 0;
}
