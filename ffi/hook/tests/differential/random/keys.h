// Steps on pthread keys.
#pragma once
#include "waiting.h"

static pthread_key_t keys[KEYS];

// The last key has no destructor.
static bool has_destructor(int key) { return key < KEYS - 1; }

static void destroy(void *value) {
  cell *it = value;
  CHECK(NULL, pthread_getspecific(keys[it->key]) == NULL);
  // A destructor may wait, and may set its key again.
  if (it->key == 0) nap(1);
  if (it->destructions++ < it->revivals) EXPECT(NULL, pthread_setspecific(keys[it->key], it), 0);
}

static void init_keys(void) {
  for (int key = 0; key < KEYS; key++) {
    MUST(pthread_key_create(&keys[key], has_destructor(key) ? destroy : NULL) == 0);
    // glibc keeps the values of all but its first 32 keys elsewhere.
    for (int unused = 0; unused < 20; unused++) MUST(pthread_key_create(&(pthread_key_t){0}, NULL) == 0);
  }
}

static void check_keys(actor *self) {
  for (int key = 0; key < KEYS; key++) CHECK(self, pthread_getspecific(keys[key]) == self->values[key]);
}

static void set_key(actor *self) {
  int key = choose(self, KEYS), which = choose(self, 3);
  cell *value = which < 2 ? &self->cells[key][which] : NULL;
  if (value) *value = (cell){.key = key, .revivals = choose(self, 3)};
  EXPECT(self, pthread_setspecific(keys[key], self->values[key] = value), 0);
  maybe_pause(self);
}

// Once `ended` has been joined: only the values that it held at its end have been destroyed.
static void check_destructions(actor *ended) {
  for (int key = 0; key < KEYS; key++) {
    for (cell *it = ended->cells[key]; it < ended->cells[key] + 2; it++) {
      EXPECT(ended, it->destructions, it == ended->values[key] && has_destructor(key) ? 1 + it->revivals : 0);
      record(ended, it->destructions);
    }
  }
}

static void never_destroy(void *owner) { CHECK(owner, !"the destructor of a deleted key is left alone"); }

// A new key has no values, though it may have the number of a deleted one that had.
static void use_a_new_key(actor *self) {
  pthread_key_t *key = &self->step->key;
  if (self->part == 0) EXPECT(self, pthread_key_create(key, never_destroy), 0);
  meet(self);
  CHECK(self, pthread_getspecific(*key) == NULL);
  EXPECT(self, pthread_setspecific(*key, self), 0);
  meet(self);
  CHECK(self, pthread_getspecific(*key) == self);
  meet(self);
  if (self->part == 0) EXPECT(self, pthread_key_delete(*key), 0);
  // Otherwise a worker could end while the key still exists.
  meet(self);
}
