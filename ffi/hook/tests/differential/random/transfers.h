// Steps that send bytes through a pipe or a socket, by descriptor or through stdio.
#pragma once
#include "waiting.h"

#include <netinet/tcp.h>
#include <sys/uio.h>

enum { LARGEST_PIECE = 9000, RECORDS = 4 };

// Never 0, and a newline now and then, so that the calls for text can carry it too.
static char byte_at(const step *at, int offset) { return 1 + (at->seed + offset + offset / 251) % 255; }

// Connects `ends[1]` to `ends[0]`, mostly with a buffer that one piece fills. Returns whether they are sockets.
static bool connect_ends(actor *self) {
  int *ends = self->step->ends, kind = choose(self, 3);
  if (self->part == 0) {
    if (kind == 0) MUST(pipe(ends) == 0 && fcntl(ends[1], F_SETPIPE_SZ, 4096) > 0);
    else (kind == 1 ? unix_pair : tcp_pair)(ends);
    if (kind == 1) set_number(ends[1], SO_SNDBUF, 4096);
    // With a small buffer, or without this, TCP would wait for delayed acknowledgements.
    if (kind == 2) MUST(setsockopt(ends[1], IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)) == 0);
  }
  meet(self);
  return kind != 0;
}

static FILE *open_stream(actor *self, int fd, const char *mode) {
  FILE *stream = fdopen(fd, mode);
  MUST(stream && setvbuf(stream, NULL, vary(self, 4) || *mode == 'r' ? _IOFBF : _IONBF, BUFSIZ) == 0);
  return stream;
}

static long write_piece(actor *self, int fd, bool is_socket, char *piece, int length) {
  struct iovec halves[] = {{piece, length / 2}, {piece + length / 2, length - length / 2}};
  switch (vary(self, 2 + 2 * is_socket)) {
    case 0: return write(fd, piece, length);
    case 1: return writev(fd, halves, 2);
    case 2: return send(fd, piece, length, 0);
    default: return sendmsg(fd, &(struct msghdr){.msg_iov = halves, .msg_iovlen = 2}, 0);
  }
}

static long read_piece(actor *self, int fd, bool is_socket, char *piece, int length) {
  struct iovec halves[] = {{piece, length / 2}, {piece + length / 2, length - length / 2}};
  if (vary(self, 4) == 0) EXPECT(self, RETRY(self, poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, -1)), 1);
  switch (vary(self, 2 + 2 * is_socket)) {
    case 0: return read(fd, piece, length);
    case 1: return readv(fd, halves, 2);
    case 2: return recv(fd, piece, length, 0);
    default: return recv(fd, piece, length, MSG_WAITALL);
  }
}

static long put_piece(actor *self, FILE *stream, char *piece, int length) {
  if (vary(self, 4) == 0) EXPECT(self, fflush(stream), 0);
  piece[length] = 0;
  switch (vary(self, 3)) {
    case 0: return fwrite(piece, 1, length, stream);
    case 1: return fprintf(stream, "%.*s", length, piece);
    default: return fputs(piece, stream) == EOF ? -1 : length;
  }
}

static long get_piece(actor *self, FILE *stream, char *piece, int length) {
  int byte;
  switch (vary(self, 3)) {
    case 0: return fread(piece, 1, length, stream);
    case 1: return fgets(piece, length + 1, stream) ? strlen(piece) : 0;
    default: return (byte = getc(stream)) == EOF ? 0 : (*piece = byte, 1);
  }
}

static void send_bytes(actor *self, int total, bool is_socket, bool uses_stdio) {
  char piece[LARGEST_PIECE + 1];
  int fd = self->step->ends[1];
  FILE *stream = uses_stdio ? open_stream(self, fd, "w") : NULL;
  for (int sent = 0, moved; sent < total; sent += moved) {
    int length = 1 + vary(self, total - sent < LARGEST_PIECE ? total - sent : LARGEST_PIECE);
    for (int i = 0; i < length; i++) piece[i] = byte_at(self->step, sent + i);
    if (vary(self, 3) == 0) maybe_pause(self);
    moved = stream ? put_piece(self, stream, piece, length) : write_piece(self, fd, is_socket, piece, length);
    // Only a handler cuts a blocking write short.
    if (stream || moved <= 0 || !(self->may_handle & SENT_BIT)) EXPECT(self, moved, length);
  }
  EXPECT(self, stream ? fclose(stream) : close(fd), 0);
}

static void receive_bytes(actor *self, int total, bool is_socket, bool uses_stdio) {
  char piece[LARGEST_PIECE + 1];
  int fd = self->step->ends[0], received = 0, moved;
  FILE *stream = uses_stdio ? open_stream(self, fd, "r") : NULL;
  do {
    int length = 1 + vary(self, LARGEST_PIECE);
    if (vary(self, 3) == 0) maybe_pause(self);
    moved = stream ? get_piece(self, stream, piece, length) : read_piece(self, fd, is_socket, piece, length);
    CHECK(self, 0 <= moved && moved <= length);
    for (int i = 0; i < moved; i++) {
      EXPECT(self, piece[i], byte_at(self->step, received++));
      record(self, piece[i]);
    }
  } while (moved > 0);
  EXPECT(self, received, total);
  CHECK(self, !stream || (feof(stream) && !ferror(stream)));
  EXPECT(self, stream ? fclose(stream) : close(fd), 0);
}

// `stdio_parts` has a bit for each worker that uses a stream.
static void transfer(actor *self, int stdio_parts) {
  int total = choose(self, choose(self, 2) ? 100 : 40000);
  bool is_socket = connect_ends(self);
  (self->part == 0 ? receive_bytes : send_bytes)(self, total, is_socket, stdio_parts >> self->part & 1);
}

static void transfer_by_descriptor(actor *self) { transfer(self, 0); }
static void transfer_by_stdio(actor *self) { transfer(self, 1 + choose(self, 3)); }

// Only in `flockfile` can a task park for a stream that a real thread has locked.
static bool must_lock_first(actor *self) {
  bool has_thread = false;
  for (int part = 1; part < self->step->parts; part++) has_thread |= actors[self->step->workers[part]].is_thread;
  return has_thread && !self->is_thread;
}

static void put_records(actor *self, int length) {
  char text[LARGEST_PIECE];
  FILE *stream = self->step->stream;
  memset(text, self->part, length);
  for (int i = 0; i < RECORDS; i++) {
    int head = vary(self, 2) ? 0 : length / 2;
    bool locks = head || must_lock_first(self);
    if (locks) flockfile(stream);
    if (head) {
      EXPECT(self, fwrite(text, 1, head, stream), head);
      maybe_pause(self);
    }
    EXPECT(self, fwrite(text, 1, length - head, stream), length - head);
    if (locks) funlockfile(stream);
    maybe_pause(self);
  }
  if (must_lock_first(self)) flockfile(stream);
  EXPECT(self, fflush(stream), 0);
  if (must_lock_first(self)) funlockfile(stream);
}

static void receive_records(actor *self, int length) {
  char text[LARGEST_PIECE];
  int fd = self->step->ends[0], counts[MOST_PARTS] = {0};
  for (int i = 0; i < RECORDS * (self->step->parts - 1); i++) {
    maybe_pause(self);
    for (int received = 0, moved; received < length; received += moved) {
      CHECK(self, (moved = read(fd, text + received, length - received)) > 0);
    }
    bool is_from_one_writer = memcmp(text, text + 1, length - 1) == 0;
    int writer = *text;
    CHECK(self, is_from_one_writer && 0 < writer && writer < self->step->parts && ++counts[writer] <= RECORDS);
  }
  record(self, length);
}

// Several workers write to one stream. Each call, and all that `flockfile` encloses, arrives whole.
static void share_a_stream(actor *self) {
  step *at = self->step;
  int length = 2 + choose(self, LARGEST_PIECE - 1);
  connect_ends(self);
  if (self->part == 0) at->stream = open_stream(self, at->ends[1], "w");
  meet(self);
  if (self->part == 0) receive_records(self, length);
  else put_records(self, length);
  meet(self);
  if (self->part > 0) return;
  EXPECT(self, fclose(at->stream), 0);
  EXPECT(self, read(at->ends[0], &(char){0}, 1), 0);
  EXPECT(self, close(at->ends[0]), 0);
}
