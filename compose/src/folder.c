#include "folder.h"

#include <err.h>
#include <fcntl.h>
#include <sched.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/un.h>
#include <unistd.h>

/* Older C libraries have no names for these. They are the same on amd64 and arm64. */
enum { CALL_OPEN_TREE = 428, CALL_MOVE_MOUNT = 429, CALL_MOUNT_SETATTR = 442 };
enum { CLONE_TREE = 1, WITH_SUBMOUNTS = 0x8000, FROM_DESCRIPTOR = 4, FOLLOW_TARGET = 0x10 };

struct message {
    char byte;
    struct iovec data;
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
    struct msghdr header;
};

static struct msghdr *prepare(struct message *message)
{
    memset(message, 0, sizeof *message);
    message->data = (struct iovec){&message->byte, 1};
    message->header = (struct msghdr){.msg_iov = &message->data, .msg_iovlen = 1,
        .msg_control = message->control, .msg_controllen = sizeof message->control};
    return &message->header;
}

static int open_socket(const char *path, struct sockaddr_un *address)
{
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    snprintf(address->sun_path, sizeof address->sun_path, "%s", path);
    return socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
}

static int clone_mount(const char *folder)
{
    int tree = syscall(CALL_OPEN_TREE, AT_FDCWD, folder, CLONE_TREE | WITH_SUBMOUNTS | O_CLOEXEC);
    if (tree < 0)
        err(1, "open_tree, which needs Linux 5.2");
    return tree;
}

int offer_folder(const char *socket_path)
{
    struct sockaddr_un address;
    int listener = open_socket(socket_path, &address);
    if (bind(listener, (void *)&address, sizeof address) || listen(listener, SOMAXCONN))
        err(1, "%s", socket_path);
    return listener;
}

void hand_over_folder(int listener, const char *folder)
{
    int task = accept(listener, NULL, NULL), tree = clone_mount(folder);
    struct message message;
    struct cmsghdr *rights = CMSG_FIRSTHDR(prepare(&message));
    *rights = (struct cmsghdr){CMSG_LEN(sizeof tree), SOL_SOCKET, SCM_RIGHTS};
    memcpy(CMSG_DATA(rights), &tree, sizeof tree);
    sendmsg(task, &message.header, MSG_NOSIGNAL); /* a task that is gone needs nothing */
    close(tree);
    close(task);
}

int make_mounts_private(void)
{
    return unshare(CLONE_NEWNS) ? -1 : mount(NULL, "/", NULL, MS_SLAVE | MS_REC, NULL);
}

int receive_folder(const char *socket_path, const char *target)
{
    struct sockaddr_un address;
    struct message message;
    int tree, peer = open_socket(socket_path, &address);
    if (connect(peer, (void *)&address, sizeof address)
        || recvmsg(peer, prepare(&message), MSG_CMSG_CLOEXEC) != 1)
        err(126, "the folder %s is no longer shared", target);
    memcpy(&tree, CMSG_DATA(CMSG_FIRSTHDR(&message.header)), sizeof tree);
    close(peer);
    return tree;
}

int clone_folder(const char *folder, const char *target)
{
    if (access(folder, F_OK))
        err(126, "this host has no copy of %s", target);
    return clone_mount(folder);
}

static void make_target(const char *path, int tree)
{
    struct stat source;
    char *copy = strdupa(path);
    for (char *slash = copy; (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        mkdir(copy, 0755);
    }
    if (fstat(tree, &source) || S_ISDIR(source.st_mode))
        mkdir(path, 0755);
    else
        mknod(path, S_IFREG | 0644, 0);
}

static int make_read_only(int tree, const char *target)
{
    uint64_t attributes[4] = {MS_RDONLY}; /* a struct mount_attr, which starts with what to set */
    struct statvfs now;
    if (!syscall(CALL_MOUNT_SETATTR, tree, "", AT_EMPTY_PATH | WITH_SUBMOUNTS, attributes,
            sizeof attributes))
        return 0;
    /* Before Linux 5.12 there is only this call, which leaves the mounts inside as they are. */
    if (statvfs(target, &now))
        return -1;
    unsigned long kept = now.f_flag & (MS_NOSUID | MS_NODEV | MS_NOEXEC);
    return mount(NULL, target, NULL, MS_REMOUNT | MS_BIND | MS_RDONLY | kept, NULL);
}

void attach_folder(int tree, const char *target, bool read_only)
{
    make_target(target, tree);
    if (syscall(CALL_MOVE_MOUNT, tree, "", AT_FDCWD, target, FROM_DESCRIPTOR | FOLLOW_TARGET)
        || (read_only && make_read_only(tree, target)))
        err(126, "cannot mount the folder %s", target);
}
