// Steps on locks that all the workers share.
#pragma once
#include "waiting.h"

typedef enum { NORMAL, RECURSIVE, ERROR_CHECKING, ROBUST, READ_WRITE, SEMAPHORE, LOCK_KINDS } lock_kind;
typedef enum { BLOCKING, TRYING, TIMED, CLOCKED, LOCK_FORMS } lock_form;
enum { MUTEX_KINDS = READ_WRITE, PERMITS = 2 };

typedef struct {
  lock_kind kind;
  pthread_mutex_t mutex;
  pthread_cond_t condition;
  pthread_rwlock_t rwlock;
  sem_t semaphore;
  atomic_int owners, sharers;
  // Only the lock protects it.
  int turns;
} lock;

// A worker that takes several takes them in this order.
static lock locks[LOCK_KINDS];

static void init_lock(lock *it, lock_kind kind) {
  pthread_mutexattr_t attributes;
  *it = (lock){.kind = kind, .condition = PTHREAD_COND_INITIALIZER, .rwlock = PTHREAD_RWLOCK_INITIALIZER};
  MUST(pthread_mutexattr_init(&attributes) == 0);
  if (kind == RECURSIVE) MUST(pthread_mutexattr_settype(&attributes, PTHREAD_MUTEX_RECURSIVE) == 0);
  if (kind == ERROR_CHECKING) MUST(pthread_mutexattr_settype(&attributes, PTHREAD_MUTEX_ERRORCHECK) == 0);
  if (kind == ROBUST) MUST(pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST) == 0);
  MUST(pthread_mutex_init(&it->mutex, &attributes) == 0 && sem_init(&it->semaphore, 0, PERMITS) == 0);
}

static int call_mutex(pthread_mutex_t *it, lock_form form, const struct timespec *end) {
  switch (form) {
    case BLOCKING: return pthread_mutex_lock(it);
    case TRYING: return pthread_mutex_trylock(it);
    case TIMED: return pthread_mutex_timedlock(it, end);
    default: return pthread_mutex_clocklock(it, CLOCK_MONOTONIC, end);
  }
}

static int call_rwlock(pthread_rwlock_t *it, bool shares, lock_form form, const struct timespec *end) {
  switch (form) {
    case BLOCKING: return (shares ? pthread_rwlock_rdlock : pthread_rwlock_wrlock)(it);
    case TRYING: return (shares ? pthread_rwlock_tryrdlock : pthread_rwlock_trywrlock)(it);
    case TIMED: return (shares ? pthread_rwlock_timedrdlock : pthread_rwlock_timedwrlock)(it, end);
    default: return (shares ? pthread_rwlock_clockrdlock : pthread_rwlock_clockwrlock)(it, CLOCK_MONOTONIC, end);
  }
}

static int call_semaphore(sem_t *it, lock_form form, const struct timespec *end) {
  switch (form) {
    case BLOCKING: return sem_wait(it);
    case TRYING: return sem_trywait(it);
    case TIMED: return sem_timedwait(it, end);
    default: return sem_clockwait(it, CLOCK_MONOTONIC, end);
  }
}

static clockid_t clock_of(lock_form form) { return form == TIMED ? CLOCK_REALTIME : CLOCK_MONOTONIC; }

// Makes one attempt, and returns 0, EOWNERDEAD or the one refusal that its form allows.
static int attempt(actor *self, lock *it, bool shares, lock_form form) {
  struct timespec end = in_ms(clock_of(form), vary(self, 3));
  int error = it->kind == SEMAPHORE    ? as_error(RETRY(self, call_semaphore(&it->semaphore, form, &end)))
              : it->kind == READ_WRITE ? call_rwlock(&it->rwlock, shares, form, &end)
                                       : call_mutex(&it->mutex, form, &end);
  if (error == 0 || error == EOWNERDEAD) return error;
  EXPECT(self, error, form == BLOCKING ? 0 : form != TRYING ? ETIMEDOUT : it->kind == SEMAPHORE ? EAGAIN : EBUSY);
  CHECK(self, form == TRYING || has_passed(clock_of(form), end));
  return error;
}

static void enter(actor *self, lock *it, bool shares) {
  if (shares) {
    int sharers = ++it->sharers;
    CHECK(self, it->owners == 0 && (it->kind != SEMAPHORE || sharers <= PERMITS));
  } else {
    EXPECT(self, ++it->owners, 1);
    EXPECT(self, it->sharers, 0);
  }
}

static void leave(actor *self, lock *it, bool shares) {
  EXPECT(self, it->owners, !shares);
  --*(shares ? &it->sharers : &it->owners);
}

static void acquire(actor *self, lock *it, bool shares) {
  lock_form form = vary(self, LOCK_FORMS);
  for (int error; (error = attempt(self, it, shares, form)); sleep_briefly(self)) CHECK(self, error != EOWNERDEAD);
  enter(self, it, shares);
}

static void release(actor *self, lock *it, bool shares) {
  leave(self, it, shares);
  if (it->kind == SEMAPHORE) EXPECT(self, sem_post(&it->semaphore), 0);
  else if (it->kind == READ_WRITE) EXPECT(self, pthread_rwlock_unlock(&it->rwlock), 0);
  else EXPECT(self, pthread_mutex_unlock(&it->mutex), 0);
}

static void lock_again(actor *self, lock *it) {
  if (it->kind == RECURSIVE) {
    EXPECT(self, attempt(self, it, false, vary(self, LOCK_FORMS)), 0);
    maybe_pause(self);
    EXPECT(self, pthread_mutex_unlock(&it->mutex), 0);
  }
  if (it->kind == ERROR_CHECKING) EXPECT(self, pthread_mutex_lock(&it->mutex), EDEADLK);
  if (it->kind == NORMAL || it->kind == ROBUST) EXPECT(self, pthread_mutex_trylock(&it->mutex), EBUSY);
}

static void hold_from(actor *self, int first) {
  lock *it = &locks[first + choose(self, LOCK_KINDS - first)];
  bool shares = it->kind == SEMAPHORE || (it->kind == READ_WRITE && choose(self, 2));
  acquire(self, it, shares);
  int turns = it->turns;
  lock_again(self, it);
  if (it->kind + 1 < LOCK_KINDS && choose(self, 2)) hold_from(self, it->kind + 1);
  maybe_pause(self);
  EXPECT(self, it->turns, turns);
  if (!shares) it->turns = turns + 1;
  release(self, it, shares);
  record(self, it->kind);
}

static void hold_locks(actor *self) { hold_from(self, 0); }

// While the first worker holds a lock, the others can neither take it nor release it.
static void be_refused(actor *self) {
  lock *it = &locks[choose(self, SEMAPHORE)];
  bool holder_shares = it->kind == READ_WRITE && choose(self, 2);
  bool others_share = it->kind == READ_WRITE && !holder_shares && choose(self, 2);
  lock_form form = TRYING + choose(self, LOCK_FORMS - TRYING);
  meet(self);
  if (self->part == 0) acquire(self, it, holder_shares);
  meet(self);
  if (self->part > 0) {
    int error = attempt(self, it, others_share, form);
    EXPECT(self, error, form == TRYING ? EBUSY : ETIMEDOUT);
    record(self, error);
    if (it->kind != NORMAL && it->kind != READ_WRITE) EXPECT(self, pthread_mutex_unlock(&it->mutex), EPERM);
  }
  meet(self);
  if (self->part == 0) release(self, it, holder_shares);
}

// Readers meet inside the lock, which glibc lets them do even when a writer waits.
static void read_together(actor *self) {
  meet(self);
  acquire(self, &locks[READ_WRITE], true);
  meet(self);
  CHECK(self, locks[READ_WRITE].sharers >= self->step->parts);
  meet(self);
  release(self, &locks[READ_WRITE], true);
}
