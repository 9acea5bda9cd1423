// Sends its third argument to a host and a port, and prints the answer.
#include <netdb.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

int main(int count, char **arguments) {
    struct addrinfo *found, wanted = {.ai_socktype = SOCK_STREAM};
    int error = count == 4 ? getaddrinfo(arguments[1], arguments[2], &wanted, &found) : EAI_NONAME;
    if (error) return fprintf(stderr, "%s\n", gai_strerror(error)), 2;
    int fd = socket(found->ai_family, SOCK_STREAM, 0);
    if (connect(fd, found->ai_addr, found->ai_addrlen) != 0) return perror("connect"), 1;
    if (write(fd, arguments[3], strlen(arguments[3])) < 0) return perror("write"), 1;
    shutdown(fd, SHUT_WR);
    char text[64];
    ssize_t length;
    while ((length = read(fd, text, sizeof text)) > 0) fwrite(text, 1, length, stdout);
    return length < 0 ? perror("read"), 1 : 0;
}
