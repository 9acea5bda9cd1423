// stdio on pipes and sockets, and the processes behind `popen` and `system`.
#include "../harness.h"

#include <malloc.h>
#include <setjmp.h>
#include <sys/stat.h>
#include <wchar.h>

static FILE *stream;
static int ends[2];

CASE(each_way_to_read_waits_alone) {
  char text[8] = "", *line = NULL;
  size_t room = 0;
  wchar_t wide[8];
  unix_pair(ends);
  stream = fdopen(ends[0], "r");
  SHOW_WHILE(fread(text, 1, 5, stream), send_soon, ends[1]);
  SHOW_WHILE(fscanf(stream, "%4s", text), send_soon, ends[1]);
  SHOW_WHILE(getdelim(&line, &room, 'l', stream), send_soon, ends[1]);
  SHOW(getc_unlocked(stream) + getc_unlocked(stream));
  SHOW_WHILE(getc_unlocked(stream), send_soon, ends[1]);
  SHOW_WHILE(!fgetws(wide, 6, fdopen(dup(ends[0]), "r")), send_soon, ends[1]);
  SHOW_WHILE(fread(text, 1, 8, stream), close_soon, ends[1]);
  printf("%s %s %ls, at the end: %d\n", text, line, wide, feof(stream));
}

CASE(standard_input_waits_alone) {
  MUST(pipe(ends) == 0 && dup2(ends[0], 0) == 0);
  SHOW_WHILE(getchar(), send_soon, ends[1]);
}

CASE(an_error_is_the_streams) {
  unix_pair(ends);
  set_timeout(ends[0], SO_RCVTIMEO, 10);
  stream = fdopen(ends[0], "r+");
  SHOW(fgetc(stream));
  SHOW(ferror(stream));
  clearerr(stream), close(ends[1]), signal(SIGPIPE, SIG_IGN);
  SHOW(fputs("lost", stream) < 0 || fflush(stream));
  SHOW(ferror(stream));
}

enum { WRITERS = 4, LINES = 3000 };

static void write_lines(void *number) {
  for (int i = 0; i < LINES; i++) {
    if (AS_INT(number) % 2) {
      MUST(fprintf(stream, "%d %s %d\n", AS_INT(number), "a line of some length", i) > 0);
      continue;
    }
    char line[64];
    sprintf(line, "%d %s %d\n", AS_INT(number), "a line of some length", i);
    flockfile(stream);
    for (char *next = line; *next; next++) MUST(putc_unlocked(*next, stream) != EOF);
    funlockfile(stream);
  }
  MUST(fflush(stream) == 0);
}

static _Atomic int sums[WRITERS];

static void read_lines(void *input) {
  char line[64];
  for (int writer, number; fgets(line, sizeof line, input); sums[writer] += number) {
    MUST(sscanf(line, "%d a line of some length %d\n", &writer, &number) == 2);
  }
}

CASE(lines_stay_whole_among_writers_and_readers) {
  MUST(pipe(ends) == 0 && fcntl(ends[0], F_SETPIPE_SZ, 4096) > 0);
  stream = fdopen(ends[1], "w");
  FILE *input = fdopen(ends[0], "r");
  worker writers[WRITERS], readers[] = {start(read_lines, input), start(read_lines, input)};
  for (int i = 0; i < WRITERS; i++) writers[i] = start(write_lines, AS_ARG(i));
  for (int i = 0; i < WRITERS; i++) finish(writers[i]);
  SHOW(fclose(stream));
  finish(readers[0]), finish(readers[1]);
  for (int i = 0; i < WRITERS; i++) SHOW(sums[i]);
}

static void write_two_halves(void *unused) {
  flockfile(stream);
  fputc('(', stream), send_soon(AS_ARG(ends[1])), let_it_block(), fputc(')', stream);
  funlockfile(stream);
}

CASE(a_locked_stream_in_memory_keeps_even_putc_out) {
  char *text, byte;
  size_t size;
  MUST(pipe(ends) == 0 && (stream = open_memstream(&text, &size)));
  worker holder = start(write_two_halves, NULL);
  MUST(read(ends[0], &byte, 1) == 1);
  SHOW(ftrylockfile(stream) != 0);
  putc('x', stream), finish(holder), fclose(stream);
  puts(text);
}

static ssize_t write_slowly(void *unused, const char *text, size_t length) {
  static _Atomic int writers;
  MUST(++writers == 1);
  nap(20);
  writers--;
  return fwrite(text, 1, length, stdout);
}

static void put_line(void *unused) { fputs("a line\n", stream), fflush(stream); }

CASE(the_functions_of_a_cookie_are_not_entered_twice) {
  stream = fopencookie(NULL, "w", (cookie_io_functions_t){.write = write_slowly});
  worker first = start(put_line, NULL), second = start(put_line, NULL);
  finish(first), finish(second);
}

static void read_for_good(void *unused) { fgetc(stream); }

CASE(exit_does_not_wait_for_a_reader) {
  MUST(pipe(ends) == 0 && (stream = fdopen(ends[0], "r")));
  start(read_for_good, NULL);
  let_it_block();
  printf("flushed at the exit");
  exit(0);
}

// The shell ends only once a worker has written.
CASE(a_shell_is_awaited_alone) {
  char text[8] = "";
  MUST(pipe(ends) == 0 && dup2(ends[0], 0) == 0);
  SHOW_WHILE(system("head -c 5 >/dev/null; grep SigBlk /proc/self/status; exit 3"), send_soon, ends[1]);
  stream = popen("head -c 5; head -c 5 >/dev/null; exit 4", "r");
  SHOW_WHILE(fread(text, 1, 5, stream), send_soon, ends[1]);
  SHOW_WHILE(pclose(stream), send_soon, ends[1]);
  puts(text);
}

static char fifo[64];

static void create_soon(void *unused) {
  nap(20);
  close_soon(AS_ARG(creat(fifo, 0)));
}

CASE(a_fifo_is_opened_alone) {
  sprintf(fifo, "/tmp/cokern-stream-%d", getpid());
  MUST(mkfifo(fifo, 0600) == 0);
  SHOW_WHILE(fgetc(fopen(fifo, "r")), create_soon, 0);
  unlink(fifo);
}

static char bulk[1 << 17];

static void drain_soon(void *fd) {
  char piece[4096];
  let_it_block();
  while (read(AS_INT(fd), piece, sizeof piece) > 0) continue;
}

static void print_bulk(void *output) { fprintf(output, "%s.", bulk); }

static FILE *full_pipe(int ends[2]) {
  memset(bulk, 'x', sizeof bulk - 1);
  MUST(pipe(ends) == 0);
  return fdopen(ends[1], "w");
}

static void flush_all(void *unused) { nap(100), MUST(fflush(NULL) == 0); }

CASE(a_stream_is_closed_only_after_a_flush_of_all) {
  mallopt(M_PERTURB, 0x5a), mallopt(M_MXFAST, 0);
  stream = full_pipe(ends);
  MUST(write(ends[1], bulk, fcntl(ends[1], F_GETPIPE_SZ)) > 0 && fputs("more", stream) >= 0);
  worker reader = start(drain_soon, AS_ARG(ends[0])), flusher = start(flush_all, NULL);
  SHOW(fflush(stream));
  SHOW(fclose(stream));
  // Reuses its memory.
  for (size_t size = 400; size < 600; size += 8) memset(malloc(size), 0x5a, size);
  finish(reader), finish(flusher);
}

static sigjmp_buf target;
static void jump_out(int signal) { siglongjmp(target, 1); }

CASE(a_jump_out_of_printf_lets_the_others_in) {
  stream = full_pipe(ends);
  signal(SIGALRM, jump_out);
  if (sigsetjmp(target, 1) == 0) ualarm(100000, 0), print_bulk(stream);
  worker reader = start(drain_soon, AS_ARG(ends[0]));
  worker writers[] = {start(print_bulk, stream), start(print_bulk, stream), start(print_bulk, stream)};
  for (int i = 0; i < 3; i++) finish(writers[i]);
  SHOW(fclose(stream));
  finish(reader);
  // This walks glibc's list of clean-ups, which the waiting writers have all been on.
  if (sigsetjmp(target, 0) == 0) jump_out(0);
}

static FILE *pair[2];

static void print_to_both(void *unused) {
  static _Atomic int turn;
  int first = turn++;
  worker early = start(print_bulk, pair[first]);
  nap(100), print_bulk(pair[!first]), finish(early);
}

static void *run_printer(void *unused) { return run(print_to_both), NULL; }

CASE(two_threads_wait_for_each_others_streams) {
  int others[2];
  pthread_t threads[2];
  pair[0] = full_pipe(ends), pair[1] = full_pipe(others);
  worker readers[] = {start(drain_soon, AS_ARG(ends[0])), start(drain_soon, AS_ARG(others[0]))};
  for (int i = 0; i < 2; i++) MUST(pthread_create(&threads[i], NULL, run_printer, NULL) == 0);
  for (int i = 0; i < 2; i++) MUST(pthread_join(threads[i], NULL) == 0);
  for (int i = 0; i < 2; i++) SHOW(fclose(pair[i])), finish(readers[i]);
}

CASE(pclose_takes_a_locked_stream_and_reports_lost_output) {
  signal(SIGPIPE, SIG_IGN);
  stream = popen("exec <&-", "w");
  while (poll(&(struct pollfd){fileno(stream), 0, 0}, 1, -1) != 1) continue;
  flockfile(stream), fputs("lost", stream);
  printf("%d\n", pclose(stream));
}
