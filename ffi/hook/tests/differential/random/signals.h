// Steps on signals, of which there are three sorts:
// - The raised ones, which a worker only sends to itself. The last of them queues.
// - The sent one, which goes to the process, for any worker that lets it in.
// - An addressed one for each worker. It goes to the process too, but the others always block it.
#pragma once
#include "waiting.h"

enum { SENT = RAISED_SIGNALS, FIRST_ADDRESSED, SIGNALS = FIRST_ADDRESSED + MOST_WORKERS };
enum { ALL_BITS = (1u << SIGNALS) - 1, RAISED_BITS = SENT_BIT - 1 };

// Tells a handler which worker it has interrupted.
static pthread_key_t actor_key;
static atomic_int sent_count, sent_handled;

static int signal_at(int index) { return index == 0 ? SIGUSR1 : index == 1 ? SIGUSR2 : SIGRTMIN + index; }

static sigset_t set_of(unsigned bits) {
  sigset_t set;
  sigemptyset(&set);
  for (int i = 0; i < SIGNALS; i++) {
    if (bits >> i & 1) sigaddset(&set, signal_at(i));
  }
  return set;
}

static unsigned bits_of(const sigset_t *set) {
  unsigned bits = 0;
  for (int i = 0; i < SIGNALS; i++) bits |= sigismember(set, signal_at(i)) << i;
  return bits;
}

static void handle(int signal) {
  actor *self = pthread_getspecific(actor_key);
  int index = 0;
  while (signal_at(index) != signal) index++;
  // A worker has no key as it starts and ends, when only the sent signal can reach it.
  CHECK(self, self ? self->may_handle >> index & 1 : index == SENT);
  ++*(index == SENT ? &sent_handled : index < SENT ? &self->handled[index] : &self->addressed_handled);
}

// Before `main`, so that the thread under the tasks blocks them too.
__attribute__((constructor)) static void init_signals(void) {
  sigset_t all = set_of(ALL_BITS);
  MUST(pthread_sigmask(SIG_SETMASK, &all, NULL) == 0 && pthread_key_create(&actor_key, NULL) == 0);
  for (int i = 0; i < SIGNALS; i++) {
    MUST(sigaction(signal_at(i), &(struct sigaction){.sa_handler = handle, .sa_flags = SA_RESTART}, NULL) == 0);
  }
}

static void check_signals(actor *self) {
  sigset_t mask, pending;
  EXPECT(self, pthread_sigmask(SIG_BLOCK, NULL, &mask), 0);
  EXPECT(self, bits_of(&mask), self->blocked);
  EXPECT(self, sigpending(&pending), 0);
  for (int i = 0; i < RAISED_SIGNALS; i++) {
    EXPECT(self, sigismember(&pending, signal_at(i)), self->pending[i] > 0);
    EXPECT(self, self->handled[i], self->deliveries[i]);
  }
}

static void set_mask(actor *self, int how, unsigned bits) {
  unsigned blocked = how == SIG_BLOCK ? self->blocked | bits : how == SIG_UNBLOCK ? self->blocked & ~bits : bits;
  sigset_t set = set_of(bits), old;
  self->may_handle |= ~blocked;
  EXPECT(self, (vary(self, 2) ? pthread_sigmask : sigprocmask)(how, &set, &old), 0);
  EXPECT(self, bits_of(&old), self->blocked);
  self->may_handle = ~(self->blocked = blocked);
  for (int i = 0; i < RAISED_SIGNALS; i++) {
    if (blocked >> i & 1) continue;
    self->deliveries[i] += self->pending[i];
    self->pending[i] = 0;
  }
  check_signals(self);
}

static void change_mask(actor *self) {
  int how = (int[]){SIG_BLOCK, SIG_UNBLOCK, SIG_SETMASK}[choose(self, 3)];
  unsigned changeable = RAISED_BITS | SENT_BIT, bits = choose(self, changeable + 1);
  set_mask(self, how, how == SIG_SETMASK ? bits | (ALL_BITS & ~changeable) : bits);
  maybe_pause(self);
  for (int i = 0; i < RAISED_SIGNALS; i++) record(self, self->handled[i]);
}

static void raise_signal(actor *self) {
  int index = choose(self, RAISED_SIGNALS);
  EXPECT(self, raise(signal_at(index)), 0);
  if (!(self->blocked >> index & 1)) self->deliveries[index]++;
  else if (signal_at(index) >= SIGRTMIN || self->pending[index] == 0) self->pending[index]++;
  check_signals(self);
  maybe_pause(self);
}

// Takes a blocked signal that is pending or on its way, with or without its handler.
static void await_signal(actor *self, int index, bool by_handler, atomic_int *handled) {
  sigset_t only = set_of(1u << index), others = set_of(self->blocked & ~(1u << index));
  int before = *handled, taken = signal_at(index), form = vary(self, 3);
  if (by_handler) {
    self->may_handle |= 1u << index;
    while (*handled == before) EXPECT(self, as_error(sigsuspend(&others)), EINTR);
    self->may_handle = ~self->blocked;
  } else if (form == 0) {
    EXPECT(self, sigwait(&only, &taken), 0);
  } else if (form == 1) {
    taken = RETRY(self, sigwaitinfo(&only, &(siginfo_t){0}));
  } else {
    taken = RETRY(self, sigtimedwait(&only, NULL, &(struct timespec){2 * PATIENCE_SECONDS, 0}));
  }
  EXPECT(self, taken, signal_at(index));
  EXPECT(self, *handled, before + by_handler);
  record(self, taken);
}

// A worker gets what it has raised, and never what another has.
static void take_raised_signal(actor *self) {
  int index = choose(self, RAISED_SIGNALS);
  bool by_handler = choose(self, 3) == 0;
  set_mask(self, SIG_BLOCK, 1u << index);
  if (self->pending[index] > 0) {
    await_signal(self, index, by_handler, &self->handled[index]);
    self->pending[index]--;
    self->deliveries[index] += by_handler;
  } else {
    sigset_t only = set_of(1u << index);
    struct timespec end = in_ms(CLOCK_MONOTONIC, 1);
    EXPECT(self, as_error(RETRY(self, sigtimedwait(&only, NULL, &(struct timespec){0, 1000000}))), EAGAIN);
    CHECK(self, has_passed(CLOCK_MONOTONIC, end));
  }
}

static void kill_for_any_worker(actor *self) {
  unsigned blocked = self->blocked;
  int count = ++sent_count;
  EXPECT(self, kill(getpid(), signal_at(SENT)), 0);
  maybe_pause(self);
  // All the others may be blocking it.
  set_mask(self, SIG_UNBLOCK, SENT_BIT);
  while (sent_handled < count) sleep_briefly(self);
  set_mask(self, SIG_SETMASK, blocked);
}

static void kill_for_one_worker(actor *self) {
  int index = FIRST_ADDRESSED + self->step->workers[0];
  bool by_handler = choose(self, 2);
  meet(self);
  maybe_pause(self);
  if (self->part == 0) await_signal(self, index, by_handler, &self->addressed_handled);
  else EXPECT(self, kill(getpid(), signal_at(index)), 0);
}
