// Futexes, and other waits that have no descriptor to watch.
#include "../harness.h"

#include <limits.h>
#include <linux/futex.h>
#include <mqueue.h>
#include <netdb.h>
#include <sched.h>
#include <semaphore.h>
#include <sys/mman.h>
#include <sys/msg.h>
#include <sys/resource.h>
#include <sys/sem.h>

static int word, other;

static long futex(int *address, int operation, int value, long nanoseconds, int bits) {
  long timeout[] = {0, nanoseconds};
  return syscall(SYS_futex, address, operation, value, nanoseconds ? timeout : NULL, NULL, bits);
}

static void wait_for_bits(void *bits) {
  MUST(futex(&word, FUTEX_WAIT_BITSET_PRIVATE, 0, 0, AS_INT(bits)) == 0);
}

CASE(a_wake_counts_its_waiters) {
  worker waiters[4];
  for (int i = 0; i < 4; i++) waiters[i] = start(wait_for_bits, AS_ARG(i < 3 ? 1 : 2));
  let_it_block(), let_it_block();
  SHOW(futex(&word, FUTEX_WAKE_BITSET_PRIVATE, INT_MAX, 0, 4));
  SHOW(futex(&word, FUTEX_WAKE_BITSET_PRIVATE, INT_MAX, 0, 2));
  SHOW(futex(&word, FUTEX_WAKE_PRIVATE, 1, 0, 0));
  SHOW(syscall(SYS_futex, &word, FUTEX_CMP_REQUEUE_PRIVATE, 1, INT_MAX, &other, 0));
  futex(&other, FUTEX_WAKE_PRIVATE, INT_MAX, 0, 0);
  for (int i = 0; i < 4; i++) finish(waiters[i]);
}

CASE(a_wait_fails_as_in_linux) {
  SHOW(futex(&word, FUTEX_WAIT, 1, 0, 0));
  SHOW_LASTS(futex(&word, FUTEX_WAIT, 0, 30000000, 0), 30);
  SHOW(futex(&word, FUTEX_WAIT_BITSET | FUTEX_CLOCK_REALTIME, 0, 1, 1));
  SHOW(futex(&word, FUTEX_WAIT_BITSET, 0, 0, 0));
  SHOW(futex(&word, FUTEX_WAIT, 0, -1, 0));
  SHOW(futex((int *)((char *)&word + 1), FUTEX_WAIT, 0, 0, 0));
  tick(0);
  SHOW(futex(&word, FUTEX_WAIT_PRIVATE, 0, 0, 0));
}

CASE(another_process_wakes_a_shared_futex) {
  int ends[2], *shared = mmap(NULL, 4, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  MUST(pipe(ends) == 0);
  pid_t child = fork();
  if (child == 0) {
    MUST(read(ends[0], &word, 1) == 1);
    while (futex(shared, FUTEX_WAKE, 1, 0, 0) == 0) nap(1);
    _exit(0);
  }
  SHOW_WHILE(futex(shared, FUTEX_WAIT, 0, 0, 0), send_soon, ends[1]);
  show_exit(child);
}

enum { CROWD = 300 };
static pthread_barrier_t barrier;
static _Atomic int serial_count;

static void meet(void *unused) { serial_count += pthread_barrier_wait(&barrier) != 0; }

CASE(a_barrier_takes_a_crowd) {
  static worker workers[CROWD];
  MUST(pthread_barrier_init(&barrier, NULL, CROWD) == 0);
  for (int i = 0; i < CROWD; i++) workers[i] = start(meet, NULL);
  for (int i = 0; i < CROWD; i++) finish(workers[i]);
  SHOW(serial_count);
}

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_rwlock_t lock = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
static sem_t semaphore;

static void take_one(void *kind) {
  if (AS_INT(kind) == 0) pthread_mutex_lock(&mutex), pthread_mutex_unlock(&mutex);
  if (AS_INT(kind) == 1) pthread_rwlock_rdlock(&lock), pthread_rwlock_unlock(&lock);
  if (AS_INT(kind) == 2) sem_wait(&semaphore), sem_post(&semaphore);
}

static long sleeps(void) {
  struct rusage usage;
  return getrusage(RUSAGE_SELF, &usage), usage.ru_nvcsw;
}

CASE(waiters_for_private_locks_do_not_poll) {
  worker workers[3];
  MUST(!pthread_mutex_lock(&mutex) && !pthread_rwlock_wrlock(&lock) && !sem_init(&semaphore, 0, 0));
  for (int i = 0; i < 3; i++) workers[i] = start(take_one, AS_ARG(i));
  let_it_block();
  long before = sleeps();
  nap(1000);
  SHOW(sleeps() - before < 20);
  pthread_mutex_unlock(&mutex), pthread_rwlock_unlock(&lock), sem_post(&semaphore);
  for (int i = 0; i < 3; i++) finish(workers[i]);
}

static _Atomic int has_written;

static void read_until_written(void *unused) {
  while (!has_written) MUST(!pthread_rwlock_rdlock(&lock)), nap(5), pthread_rwlock_unlock(&lock);
}

static void *read_on_thread(void *unused) { return read_until_written(NULL), NULL; }

CASE(readers_let_a_preferred_writer_in) {
  worker readers[3];
  pthread_t threads[3];
  for (int i = 0; i < 3; i++) {
    readers[i] = start(read_until_written, NULL);
    MUST(pthread_create(&threads[i], NULL, read_on_thread, NULL) == 0);
    nap(2);
  }
  SHOW(pthread_rwlock_wrlock(&lock));
  has_written = 1;
  pthread_rwlock_unlock(&lock);
  for (int i = 0; i < 3; i++) finish(readers[i]), pthread_join(threads[i], NULL);
}

static struct {
  long kind;
  char text[8];
} message = {1, "hello"};

static void send_system_v(void *queue) { nap(20), MUST(msgsnd(AS_INT(queue), &message, 5, 0) == 0); }
static void post_system_v(void *set) { nap(20), MUST(semop(AS_INT(set), &(struct sembuf){0, 1, 0}, 1) == 0); }
static void send_posix(void *queue) { nap(20), MUST(mq_send(AS_INT(queue), "hello", 5, 0) == 0); }

CASE(queues_and_system_v_semaphores_wait_alone) {
  char name[32], text[8];
  long received[4];
  sprintf(name, "/cokern-%d", getpid());
  int messages = msgget(IPC_PRIVATE, 0600), set = semget(IPC_PRIVATE, 1, 0600);
  mqd_t queue = mq_open(name, O_RDWR | O_CREAT, 0600, &(struct mq_attr){.mq_maxmsg = 1, .mq_msgsize = 8});
  MUST(messages >= 0 && set >= 0 && queue >= 0 && mq_unlink(name) == 0);
  SHOW_WHILE(msgrcv(messages, received, 8, 0, 0), send_system_v, messages);
  SHOW_WHILE(semop(set, &(struct sembuf){0, -1, 0}, 1), post_system_v, set);
  SHOW_LASTS(semtimedop(set, &(struct sembuf){0, -1, 0}, 1, &(struct timespec){0, 20000000}), 20);
  SHOW_WHILE(mq_receive(queue, text, 8, NULL), send_posix, queue);
  SHOW(mq_receive(queue, text, 1, NULL));
  tick(SA_RESTART);
  SHOW_WHILE(mq_receive(queue, text, 8, NULL), send_posix, queue);
  SHOW(msgrcv(messages, received, 8, 0, 0));
  msgctl(messages, IPC_RMID, NULL), semctl(set, 0, IPC_RMID);
}

static int lock_byte(int file, int byte) {
  return fcntl(file, F_SETLKW, &(struct flock){.l_type = F_WRLCK, .l_start = byte, .l_len = 1});
}

CASE(linux_finds_a_deadlock_between_file_locks) {
  int file = fileno(tmpfile()), ends[2], status;
  MUST(pipe(ends) == 0 && lock_byte(file, 0) == 0);
  pid_t child = fork();
  if (child == 0) {
    MUST(lock_byte(file, 1) == 0 && write(ends[1], "x", 1) == 1);
    let_it_block();
    _exit(lock_byte(file, 0) ? errno : 0);
  }
  MUST(read(ends[0], &word, 1) == 1);
  int own = lock_byte(file, 1) ? errno : 0;
  MUST(close(file) == 0 && waitpid(child, &status, 0) == child);
  SHOW(own + WEXITSTATUS(status) == EDEADLK);
}

CASE(a_helper_has_the_present_state_of_its_callers_thread) {
  MUST(system("true") == 0 && unshare(CLONE_FS) == 0 && chdir("/usr") == 0);
  SHOW(system("pwd -P"));
}

CASE(a_call_that_need_not_wait_needs_no_thread) {
  struct addrinfo *found;
  // Root is exempt from the limit.
  MUST((getuid() != 0 || setuid(65534) == 0) && setrlimit(RLIMIT_NPROC, &(struct rlimit){0, 0}) == 0);
  printf("%d\n", getaddrinfo("localhost", NULL, NULL, &found));
}
