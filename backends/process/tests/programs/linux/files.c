#include "check.h"

#include <dirent.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/uio.h>

void files(void) {
    char text[16] = {0};
    struct stat status;
    umask(027);
    FAILS(open("a", O_RDONLY), ENOENT);
    int fd = open("a", O_RDWR | O_CREAT | O_EXCL, 0666);
    FAILS(open("a", O_RDWR | O_CREAT | O_EXCL, 0666), EEXIST);
    struct iovec parts[] = {{"he", 2}, {"llo", 3}};
    CHECK(writev(fd, parts, 2) == 5 && pwrite(fd, "J", 1, 0) == 1 && lseek(fd, 0, SEEK_CUR) == 5);
    CHECK(pread(fd, text, 16, 0) == 5 && strcmp(text, "Jello") == 0 && read(fd, text, 1) == 0);
    FAILS(lseek(fd, -6, SEEK_END), EINVAL);
    FAILS(pread(fd, mmap(NULL, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 1, 0), EFAULT);
    CHECK(fstat(fd, &status) == 0 && status.st_size == 5 && status.st_mode == (S_IFREG | 0640));
    CHECK(status.st_uid == getuid() && status.st_nlink == 1);
    CHECK(ftruncate(fd, 2) == 0 && posix_fallocate(fd, 0, 4) == 0 && fsync(fd) == 0);
    CHECK(pread(fd, text, 16, 0) == 4 && memcmp(text, "Je\0\0", 4) == 0);

    int appender = open("a", O_WRONLY | O_APPEND | O_TRUNC);
    CHECK(pwrite(fd, "12", 2, 0) == 2 && write(appender, "3", 1) == 1);
    CHECK(pread(fd, text, 16, 0) == 3 && memcmp(text, "123", 3) == 0);
    FAILS(read(appender, text, 1), EBADF);
    int reader = open("b", O_RDONLY | O_CREAT, 0600);
    FAILS(write(reader, "x", 1), EBADF);
    FAILS(ftruncate(reader, 0), EINVAL);
    off_t offset = 1;
    CHECK(sendfile(open("b", O_WRONLY), fd, &offset, 9) == 2 && offset == 3);
    CHECK(read(reader, text, 16) == 2 && memcmp(text, "23", 2) == 0);

    struct timespec times[] = {{0, UTIME_OMIT}, {1234, 5}};
    struct statx extended;
    CHECK(fchmod(fd, 0755) == 0 && utimensat(AT_FDCWD, "a", times, 0) == 0 && access("a", X_OK) == 0);
    CHECK(statx(AT_FDCWD, "a", 0, STATX_BASIC_STATS, &extended) == 0);
    CHECK(extended.stx_mode == (S_IFREG | 0755) && extended.stx_mtime.tv_sec == 1234);
    CHECK(extended.stx_size == 3 && extended.stx_ino == status.st_ino);
    FAILS(access("b", X_OK), EACCES);

    CHECK(flock(fd, LOCK_EX) == 0);
    FAILS(flock(appender, LOCK_SH | LOCK_NB), EWOULDBLOCK);
    CHECK(unlink("a") == 0 && pread(fd, text, 16, 0) == 3 && close(fd) == 0);
    CHECK(flock(appender, LOCK_SH | LOCK_NB) == 0);
    struct statvfs space;
    CHECK(statvfs(".", &space) == 0 && space.f_bavail > 0);
    CHECK(read(open("/dev/zero", O_RDONLY), text, 4) == 4 && memcmp(text, "\0\0\0", 4) == 0);
    FAILS(write(open("/dev/full", O_WRONLY), "x", 1), ENOSPC);
}

void names(void) {
    char path[4096];
    CHECK(mkdir("d/", 0777) == 0 && mkdir("d/e", 0777) == 0 && close(creat("d/f", 0666)) == 0);
    FAILS(mkdir("d", 0777), EEXIST);
    FAILS(mkdir("x/y", 0777), ENOENT);
    FAILS(rmdir("d"), ENOTEMPTY);
    FAILS(rmdir("d/f"), ENOTDIR);
    FAILS(unlink("d/e"), EISDIR);
    FAILS(open("d", O_WRONLY), EISDIR);
    FAILS(open("d/f/", O_RDONLY), ENOTDIR);
    FAILS(open("d/f/..", O_RDONLY), ENOTDIR);
    FAILS(open("", O_RDONLY), ENOENT);
    FAILS(rename("d", "d/e/g"), EINVAL);
    FAILS(rename("d/f", "d/e"), EISDIR);
    FAILS(renameat2(AT_FDCWD, "d/f", AT_FDCWD, "d/e", RENAME_NOREPLACE), EEXIST);
    FAILS(readlink("d/f", path, sizeof path), EINVAL);

    int directory = open("d", O_RDONLY | O_DIRECTORY), count = 0;
    FAILS(read(directory, path, 1), EISDIR);
    CHECK(rename("d", "moved") == 0 && renameat(directory, "f", directory, "e/../g") == 0);
    CHECK(fsync(directory) == 0 && fchdir(directory) == 0);
    CHECK(getcwd(path, sizeof path) && strcmp(strrchr(path, '/'), "/moved") == 0);
    DIR *listing = fdopendir(directory);
    for (struct dirent *entry; (entry = readdir(listing)); count++) {
        struct stat status;
        CHECK(stat(entry->d_name, &status) == 0 && strchr(".eg", entry->d_name[0]));
        CHECK(entry->d_type == DT_UNKNOWN || entry->d_type == IFTODT(status.st_mode));
    }
    CHECK(count == 4 && unlinkat(directory, "e", AT_REMOVEDIR) == 0 && unlink("g") == 0);
    FAILS(rmdir("."), EINVAL);
    FAILS(rename("../moved/./", "../other"), EBUSY);
    CHECK(chdir("..") == 0 && rmdir("moved") == 0);
    CHECK(realpath("/proc/self/exe", path) && access(path, X_OK) == 0);
}

void mappings(void) {
    char byte;
    int fd = open("a", O_RDWR | O_CREAT, 0666);
    CHECK(pwrite(fd, "mapped", 6, 4096) == 6);
    char *copy = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE, fd, 4096);
    CHECK(copy != MAP_FAILED && strcmp(copy, "mapped") == 0);
    copy[0] = 'c';
    CHECK(pread(fd, &byte, 1, 4096) == 1 && byte == 'm');
    FAILS(mmap(NULL, 4096, PROT_READ, MAP_PRIVATE, fd, 1), EINVAL);
    int own = open("/proc/self/exe", O_RDONLY);
    CHECK(memcmp(mmap(NULL, 4096, PROT_READ, MAP_SHARED, own, 0), "\177ELF", 4) == 0);
    FAILS(mmap(NULL, 4096, PROT_WRITE, MAP_SHARED, own, 0), EACCES);
}

void descriptors(void) {
    int fd = open("a", O_RDWR | O_CREAT | O_CLOEXEC, 0666), copy = dup(fd), waiting;
    CHECK(fcntl(fd, F_GETFD) == FD_CLOEXEC && fcntl(copy, F_GETFD) == 0);
    CHECK(write(fd, "ab", 2) == 2 && lseek(copy, -1, SEEK_CUR) == 1);
    CHECK(ioctl(fd, FIONREAD, &waiting) == 0 && waiting == 1 && !isatty(fd) && errno == ENOTTY);
    CHECK(fcntl(fd, F_SETFL, O_APPEND) == 0 && fcntl(copy, F_GETFL) & O_APPEND);
    CHECK(write(copy, "c", 1) == 1 && lseek(fd, 0, SEEK_CUR) == 3);
    int appender = open("a", O_WRONLY | O_APPEND);
    CHECK(fcntl(appender, F_SETFL, 0) == 0 && write(appender, "d", 1) == 1);
    CHECK(lseek(appender, 0, SEEK_END) == 3 && close(appender) == 0);
    CHECK(fcntl(fd, F_DUPFD, 40) == 40 && fcntl(fd, F_DUPFD, 40) == 41 && dup2(fd, fd) == fd);
    FAILS(dup3(fd, fd, 0), EINVAL);
    CHECK(close(fd) == 0 && dup(copy) == fd && close_range(40, 50, 0) == 0);
    FAILS(close(41), EBADF);
    CHECK(events(41, POLLIN, 0) == POLLNVAL);
    struct rlimit limit = {copy + 1, copy + 1};
    CHECK(setrlimit(RLIMIT_NOFILE, &limit) == 0);
    FAILS(open("b", O_RDWR | O_CREAT, 0666), EMFILE);
    FAILS(access("b", F_OK), ENOENT);
}

void replacing(void) {
    if (getenv("REPLACED")) {
        char byte;
        CHECK(pread(20, &byte, 1, 0) == 1 && byte == 'x' && atoi(getenv("REPLACED")) == getpid());
        FAILS(close(21), EBADF);
        CHECK(milliseconds() > 0);
        return;
    }
    char id[32];
    int fd = open("a", O_RDWR | O_CREAT, 0666);
    CHECK(write(fd, "x", 1) == 1 && dup2(fd, 20) == 20 && dup3(fd, 21, O_CLOEXEC) == 21);
    snprintf(id, sizeof id, "%d", getpid());
    setenv("REPLACED", id, 1);
    FAILS(execl("missing", "missing", NULL), ENOENT);
    CHECK(execl("/proc/self/exe", "linux", "replacing", NULL) == 0);
}
