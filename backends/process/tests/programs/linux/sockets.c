#include "check.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/un.h>

#define ANY(address) (struct sockaddr *)&(address), sizeof(address)

// A socket on a free port of the loopback address.
static int bound(int type, struct sockaddr_in *address) {
    int fd = socket(AF_INET, type, 0);
    socklen_t length = sizeof *address;
    *address = (struct sockaddr_in){AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {0}};
    CHECK(bind(fd, ANY(*address)) == 0 && getsockname(fd, (void *)address, &length) == 0);
    CHECK(address->sin_port != 0 && length == sizeof *address);
    return fd;
}

static int option(int fd, int level, int name) {
    int value;
    CHECK(getsockopt(fd, level, name, &value, &(socklen_t){sizeof value}) == 0);
    return value;
}

void tcp(void) {
    char text[16];
    struct sockaddr_in address, own, peer;
    int listener = bound(SOCK_STREAM, &address), client = bound(SOCK_STREAM, &own), waiting;
    FAILS(accept(listener, NULL, NULL), EINVAL);
    FAILS(recv(client, text, 1, 0), ENOTCONN);
    FAILS(send(client, "x", 1, MSG_NOSIGNAL), EPIPE);
    CHECK(listen(listener, 4) == 0 && option(listener, SOL_SOCKET, SO_ACCEPTCONN) == 1);
    FAILS(bind(socket(AF_INET, SOCK_STREAM, 0), ANY(address)), EADDRINUSE);
    CHECK(setsockopt(client, IPPROTO_TCP, TCP_NODELAY, &(int){7}, sizeof(int)) == 0);
    CHECK(events(listener, POLLIN | POLLOUT, 0) == 0 && connect(client, ANY(address)) == 0);
    FAILS(connect(client, ANY(address)), EISCONN);
    int server = accept4(listener, (void *)&peer, &(socklen_t){sizeof peer}, SOCK_CLOEXEC);
    CHECK(peer.sin_port == own.sin_port && option(client, IPPROTO_TCP, TCP_NODELAY) == 1);

    FAILS(recv(server, text, 1, MSG_DONTWAIT), EAGAIN);
    CHECK(setsockopt(server, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){0, 10000}, 16) == 0);
    FAILS(read(server, text, 1), EAGAIN);
    CHECK(setsockopt(server, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){0, 0}, 16) == 0);
    CHECK(write(client, "hello", 5) == 5 && shutdown(client, SHUT_WR) == 0);
    CHECK(events(server, POLLRDHUP, -1) == POLLRDHUP);
    CHECK(ioctl(server, FIONREAD, &waiting) == 0 && waiting == 5);
    CHECK(recv(server, text, 1, MSG_PEEK) == 1 && recv(server, text, 16, MSG_WAITALL) == 5);
    CHECK(memcmp(text, "hello", 5) == 0 && read(server, text, 1) == 0);

    CHECK(setsockopt(server, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, 8) == 0);
    CHECK(close(server) == 0 && events(client, POLLIN, -1) == (POLLIN | POLLERR | POLLHUP));
    FAILS(read(client, text, 1), ECONNRESET);
    FAILS(getpeername(client, (void *)&peer, &(socklen_t){sizeof peer}), ENOTCONN);
}

void connecting(void) {
    struct sockaddr_in address;
    static char block[1 << 16];
    int listener = bound(SOCK_STREAM, &address);
    int client = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);
    FAILS(connect(socket(AF_INET, SOCK_STREAM, 0), ANY(address)), ECONNREFUSED);
    FAILS(connect(client, ANY(address)), EINPROGRESS);
    CHECK(events(client, POLLOUT, -1) == (POLLOUT | POLLERR | POLLHUP));
    CHECK(option(client, SOL_SOCKET, SO_ERROR) == ECONNREFUSED && close(client) == 0);

    client = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);
    CHECK(listen(listener, 1) == 0);
    FAILS(connect(client, ANY(address)), EINPROGRESS);
    CHECK(events(client, POLLOUT, -1) == POLLOUT && option(client, SOL_SOCKET, SO_ERROR) == 0);
    int server = accept(listener, NULL, NULL);
    long unread = 0;
    for (long count; (count = write(client, block, sizeof block)) > 0;) unread += count;
    CHECK(errno == EAGAIN && unread > 0);
    for (long count; unread > 0; unread -= count) CHECK((count = read(server, block, sizeof block)) > 0);
    CHECK(events(client, POLLOUT, -1) == POLLOUT && shutdown(listener, SHUT_RDWR) == 0);
    FAILS(accept(listener, NULL, NULL), EINVAL);
}

void udp(void) {
    char text[4];
    struct sockaddr_in first, second, sender;
    int a = bound(SOCK_DGRAM, &first), b = bound(SOCK_DGRAM, &second);
    FAILS(send(a, "x", 1, 0), EDESTADDRREQ);
    CHECK(sendto(a, "longer", 6, 0, ANY(second)) == 6);
    CHECK(recv(b, text, 4, MSG_PEEK | MSG_TRUNC) == 6);
    struct iovec part = {text, 4};
    struct msghdr message = {.msg_name = &sender, .msg_namelen = sizeof sender, .msg_iov = &part, .msg_iovlen = 1};
    CHECK(recvmsg(b, &message, 0) == 4 && message.msg_flags == MSG_TRUNC);
    CHECK(sender.sin_port == first.sin_port && memcmp(text, "long", 4) == 0);
    struct mmsghdr two[] = {{message, 0}, {message, 0}};
    CHECK(sendmmsg(b, two, 2, 0) == 2 && recvmmsg(a, two, 2, 0, NULL) == 2 && two[1].msg_len == 4);
    CHECK(connect(a, ANY(second)) == 0 && write(a, "", 0) == 0 && read(b, text, 4) == 0);
    CHECK(shutdown(b, SHUT_RD) == -1 && close(b) == 0 && write(a, "x", 1) == 1);
    FAILS(read(a, text, 4), ECONNREFUSED);
}

void local(void) {
    char text[8];
    int pair[2], listener = socket(AF_UNIX, SOCK_STREAM, 0), client = socket(AF_UNIX, SOCK_STREAM, 0);
    struct sockaddr_un address = {AF_UNIX, "socket"};
    FAILS(connect(client, ANY(address)), ENOENT);
    CHECK(bind(listener, ANY(address)) == 0 && listen(listener, 1) == 0);
    FAILS(bind(socket(AF_UNIX, SOCK_STREAM, 0), ANY(address)), EADDRINUSE);
    CHECK(connect(client, ANY(address)) == 0 && write(client, "ab", 2) == 2 && close(client) == 0);
    int server = accept(listener, NULL, NULL);
    CHECK(events(server, POLLIN, 0) == (POLLIN | POLLHUP) && read(server, text, 8) == 2);
    FAILS(send(server, "x", 1, MSG_NOSIGNAL), EPIPE);
    CHECK(close(listener) == 0);
    FAILS(connect(socket(AF_UNIX, SOCK_STREAM, 0), ANY(address)), ECONNREFUSED);

    CHECK(socketpair(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK, 0, pair) == 0);
    CHECK(write(pair[0], "a", 1) == 1 && write(pair[0], "bc", 2) == 2);
    CHECK(read(pair[1], text, 8) == 1 && read(pair[1], text, 8) == 2);
    FAILS(read(pair[1], text, 8), EAGAIN);
}

void resolving(void) {
    struct addrinfo *found, wanted = {.ai_family = AF_INET, .ai_socktype = SOCK_STREAM};
    CHECK(getaddrinfo("localhost", "80", &wanted, &found) == 0);
    CHECK(((struct sockaddr_in *)found->ai_addr)->sin_addr.s_addr == htonl(INADDR_LOOPBACK));
}
