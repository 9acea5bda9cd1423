/*
 * cokern's C API. Made by cbindgen: edit the Rust source, and run ffi/generate.
 *
 * Every function returns 0 or a negative errno, and leaves `errno` alone. Unless it says otherwise:
 *
 *   -EINVAL     a pointer is NULL, or an argument is out of range.
 *   -EPERM      the caller is not a task, or the handle was made on another thread.
 *   -EBUSY      a call is still using the handle that is to be freed.
 *   -ECANCELED  the task is cancelled, so a call that can block has had no effect.
 *   -ETIMEDOUT  the same, for the task's deadline.
 *
 * Functions that make, free, close, signal or cancel something need no task, unless they work on the
 * caller's kernel. A pointer that is not NULL must be valid, nothing else may use the place for a
 * result until the call returns, and a handle must not be used after it has been freed. Neither an
 * exception nor `longjmp` may leave a function that cokern calls.
 */

#ifndef COKERN_H
#define COKERN_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#if defined(__linux__)
#include <sys/socket.h>
#endif

#if defined(__has_feature)
#if __has_feature(shadow_call_stack)
#error "cokern does not switch the register of a ShadowCallStack"
#endif
#endif

/**
 * A source can be read, or has simply happened.
 */
#define COKERN_READABLE 1

/**
 * A source can be written.
 */
#define COKERN_WRITABLE 2

/**
 * A source has urgent data.
 */
#define COKERN_PRIORITY 4

/**
 * A deadline that does not arrive.
 */
#define COKERN_NEVER UINT64_MAX

#if defined(__linux__)
/**
 * The most sources that a job can have.
 */
#define COKERN_MAX_SOURCES 16

/**
 * A queue of pointers between the tasks of one thread, which are served in order of arrival.
 */
typedef struct cokern_channel cokern_channel;

/**
 * Lets tasks wait for a change to what a mutex guards. They never wake spuriously.
 */
typedef struct cokern_cond cokern_cond;
#endif

/**
 * A function with a stack of its own, which can suspend itself.
 */
typedef struct cokern_coroutine cokern_coroutine;

/**
 * Where a poller's `poll` reports.
 */
typedef struct cokern_events cokern_events;

#if defined(__linux__)
/**
 * A job that has paused.
 */
typedef struct cokern_job cokern_job;

/**
 * A bounded set of coroutines to run jobs on. A job is never part of a task, so its libc calls
 * block the thread.
 */
typedef struct cokern_job_pool cokern_job_pool;
#endif

/**
 * Runs tasks on the thread that made it.
 */
typedef struct cokern_kernel cokern_kernel;

#if defined(__linux__)
/**
 * A lock among the tasks of one thread, which get it in order of arrival.
 */
typedef struct cokern_mutex cokern_mutex;

/**
 * Runs up to a set number of functions at a time, on tasks that are made on demand, reused, and
 * retired when idle. Each function starts as a new task would, with no locals and no deadline.
 */
typedef struct cokern_pool cokern_pool;
#endif

/**
 * The right to join or cancel a task.
 */
typedef struct cokern_task cokern_task;

/**
 * A function that cokern calls with the pointer that it was given alongside.
 */
typedef void (*cokern_entry)(void *arg);

/**
 * A kernel's connection to the world. Every callback is required, and gets `context` first. None
 * may call cokern, except `poll` for `cokern_events_push`.
 */
typedef struct cokern_poller {
  /**
   * The poller's own.
   */
  void *context;
  /**
   * The time in nanoseconds, which never goes back.
   */
  uint64_t (*now)(void *context);
  /**
   * Starts a watch, in place of any earlier one on `source`. `poll` reports it once, when the
   * source is ready, also if it was before. Returns 0 or a negative errno.
   */
  int (*watch)(void *context, uint64_t source, unsigned int interest, uint64_t token);
  /**
   * Ends the watch on `source`, if there is one.
   */
  void (*unwatch)(void *context, uint64_t source);
  /**
   * Reports the watches that are due. If none is, it first waits for one, for `wake` or until
   * `deadline`, which is 0 in a step. Returns 0 or a negative errno.
   */
  int (*poll)(void *context, uint64_t deadline, struct cokern_events *events);
  /**
   * Ends the wait of `poll`, now or the next time, or asks the embedder for a step. It may be called
   * from any thread or signal handler until the kernel has been freed.
   */
  void (*wake)(void *context);
  /**
   * Must be zero.
   */
  size_t reserved[4];
} cokern_poller;

/**
 * Takes `length` bytes of text, which need not end in a zero. It must not call cokern.
 */
typedef void (*cokern_writer)(void *arg, const char *text, size_t length);

/**
 * The function of a coroutine. It gets the input of the first resume, and its result is the output
 * of the last.
 */
typedef void *(*cokern_routine)(void *input);

/**
 * The settings of a new task or coroutine. Zero is the default of every field.
 */
typedef struct cokern_options {
  /**
   * Its name in dumps and overflow reports: at most 128 bytes of UTF-8, which are copied.
   */
  const char *name;
  /**
   * The bytes of its stack. On Linux the default is 8 MiB (256 KiB on 32-bit targets), of which
   * only the pages in use take memory. Freestanding, it is the size of `memory`.
   */
  size_t stack_size;
  /**
   * Freestanding only, and required there: memory for its stack, control block and handle. It is
   * free again once the task has been joined, or the coroutine or the kernel has been freed.
   */
  void *memory;
  /**
   * For a task: negative for low, positive for high.
   */
  int priority;
  /**
   * Must be zero.
   */
  size_t reserved[4];
} cokern_options;

#if defined(__linux__)
/**
 * Something that a job waits on.
 */
typedef struct cokern_source {
  /**
   * A number that the job and its caller agree on, such as a descriptor.
   */
  uint64_t source;
  /**
   * In which ways; 0 if the job no longer waits on it.
   */
  unsigned int interest;
} cokern_source;
#endif

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

#if !defined(__linux__)
/**
 * Freestanding only: the program defines this. It gets the reason for a fatal error, such as a
 * stack overflow, and must not return.
 */
extern void cokern_fatal(const char *message);
#endif

#if !defined(__linux__)
/**
 * Freestanding only: call this first in the `HardFault` handler, and in `UsageFault` if that is
 * enabled. If the fault is a task's stack overflow, as it can be on Armv8-M mainline, this calls
 * `cokern_fatal`. Otherwise it returns.
 */
void cokern_on_fault(void);
#endif

/**
 * Reports, from `poll`, that a watch is `ready`, which ends it. The other three arguments are those
 * that `watch` was given. An error or a hang-up counts as ready in every way.
 */
int cokern_events_push(struct cokern_events *events,
                       uint64_t source,
                       unsigned int interest,
                       uint64_t token,
                       unsigned int ready);

#if defined(__linux__)
/**
 * Runs a kernel on this thread, with `entry` as its first task, until every task has ended. With
 * the hook, that task continues the caller: it has the thread's keys, signal mask and locale.
 *
 * `-EDEADLK`: nothing could wake the remaining tasks, so they were cancelled. `-EBUSY`: the caller
 * is a task.
 */
int cokern_run(cokern_entry entry, void *arg);

/**
 * Makes a kernel over `poller`, which must outlive it, or over epoll if that is NULL. The clock of
 * that one, as of `cokern_run`'s, is `CLOCK_MONOTONIC`.
 */
int cokern_kernel_new(struct cokern_kernel **kernel, const struct cokern_poller *poller);

/**
 * The descriptor of a kernel over epoll, for another loop to wait on. After a step it is readable
 * when the next is due. `-EOPNOTSUPP`: the kernel has another poller.
 */
int cokern_kernel_descriptor(struct cokern_kernel *kernel, int *fd);
#endif

#if !defined(__linux__)
/**
 * Makes a kernel over `poller` in `size` bytes of `memory`, both of which must outlive it.
 *
 * `-ENOMEM`: too few bytes. 512 are enough on a 32-bit target.
 */
int cokern_kernel_init(struct cokern_kernel **kernel,
                       const struct cokern_poller *poller,
                       void *memory,
                       size_t size);
#endif

/**
 * Runs `kernel` until every task has ended.
 *
 * `-EDEADLK`: nothing can wake the remaining tasks, which stay as they are. `-EBUSY`: the caller
 * is a task.
 */
int cokern_kernel_run(struct cokern_kernel *kernel);

/**
 * Polls without waiting, and runs ready tasks: for about `budget` nanoseconds, or for one round if
 * that is 0. `next` is when to step again at the latest, or `COKERN_NEVER`; `finished` is whether
 * every task has ended. Either may be NULL.
 */
int cokern_kernel_step(struct cokern_kernel *kernel,
                       uint64_t budget,
                       uint64_t *next,
                       bool *finished);

/**
 * Cancels the remaining tasks, runs them to their end, and frees `kernel`.
 */
int cokern_kernel_free(struct cokern_kernel *kernel);

/**
 * Writes a line for each task of `kernel`, or of the caller's if that is NULL: its number, name,
 * what it waits for and its stack use. The text comes in pieces.
 */
int cokern_dump(struct cokern_kernel *kernel, cokern_writer write, void *arg);

/**
 * Makes a coroutine, which starts at its first resume. `options` may be NULL. No call on
 * coroutines needs a task.
 */
int cokern_coroutine_new(struct cokern_coroutine **coroutine,
                         cokern_routine routine,
                         const struct cokern_options *options);

/**
 * Runs `coroutine` with `input` until it suspends or ends. Its blocking calls block the calling
 * task. Its value goes to `output`, and whether it has ended to `ended`; either may be NULL.
 *
 * `-ESRCH`: it had ended. `-EBUSY`: it is running.
 */
int cokern_coroutine_resume(struct cokern_coroutine *coroutine,
                            void *input,
                            void **output,
                            bool *ended);

/**
 * Gives `output` to whoever resumed the calling coroutine. The input of the next resume goes to
 * `input`, which may be NULL.
 *
 * `-ECANCELED`: the coroutine is being freed, and must return. `-EPERM`: the caller is not one.
 */
int cokern_coroutine_suspend(void *output, void **input);

/**
 * Frees `coroutine`. A suspended one first runs to its end, with each suspend failing.
 */
int cokern_coroutine_free(struct cokern_coroutine *coroutine);

/**
 * Starts a task on the caller's kernel, after those that are ready. With `task` NULL it is
 * detached; otherwise it keeps its memory until `cokern_join` or `cokern_detach`.
 */
int cokern_spawn(struct cokern_task **task, cokern_entry entry, void *arg);

/**
 * `cokern_spawn` with `options`, on `kernel`. Either may be NULL. Given a kernel, the caller need
 * not be a task.
 */
int cokern_spawn_with(struct cokern_task **task,
                      cokern_entry entry,
                      void *arg,
                      const struct cokern_options *options,
                      struct cokern_kernel *kernel);

/**
 * Waits until `task` has ended, and releases the handle. After an error the handle is still valid.
 *
 * `-EDEADLK`: it is the caller. `-EBUSY`: another task is joining it.
 */
int cokern_join(struct cokern_task *task);

/**
 * Releases the handle, and lets the task go on. The caller need not be a task.
 */
int cokern_detach(struct cokern_task *task);

/**
 * Makes the present and later blocking calls of `task` fail with `-ECANCELED`. It is not stopped,
 * and must still be joined or detached. The caller need not be a task.
 */
int cokern_cancel(struct cokern_task *task);

/**
 * Lets the other ready tasks run first, even if it then fails.
 */
int cokern_yield(void);

/**
 * Blocks for at least `nanoseconds`.
 */
int cokern_sleep(uint64_t nanoseconds);

/**
 * The time on the clock of the caller's kernel.
 */
int cokern_now(uint64_t *nanoseconds);

/**
 * Makes the caller's blocking calls fail with `-ETIMEDOUT` from `deadline` on, by `cokern_now`'s
 * clock. `COKERN_NEVER` lifts it. The one that it replaces goes to `previous`, which may be NULL.
 */
int cokern_set_deadline(uint64_t deadline, uint64_t *previous);

/**
 * Calls `entry` with the caller's cancellation and deadline held back, so that it can clean up.
 */
int cokern_shield(cokern_entry entry, void *arg);

/**
 * Blocks until `source` is ready in one of the ways of `interest`, which go to `ready` unless that
 * is NULL. The report may be spurious. Over epoll, a source is any descriptor.
 */
int cokern_wait(uint64_t source, unsigned int interest, unsigned int *ready);

#if defined(__linux__)
/**
 * Whether the caller's libc calls park, given `libcokern_hook`. They do at first. The earlier
 * setting goes to `previous`, which may be NULL.
 */
int cokern_set_hooks(bool on, bool *previous);

/**
 * Makes a channel that holds up to `capacity` messages. With 0 a send lasts until its message is
 * received; `SIZE_MAX` is no limit.
 */
int cokern_channel_new(struct cokern_channel **channel, size_t capacity);

/**
 * Blocks until `message` has been taken. `-EPIPE`: the channel is closed.
 */
int cokern_channel_send(struct cokern_channel *channel, void *message);

/**
 * `cokern_channel_send`, or `-EAGAIN` if that would wait. The caller need not be a task.
 */
int cokern_channel_try_send(struct cokern_channel *channel, void *message);

/**
 * Blocks until it has a message. `-EPIPE`: the channel is closed and empty.
 */
int cokern_channel_recv(struct cokern_channel *channel, void **message);

/**
 * `cokern_channel_recv`, or `-EAGAIN` if that would wait. The caller need not be a task.
 */
int cokern_channel_try_recv(struct cokern_channel *channel, void **message);

/**
 * Closes the channel for everyone. The messages that it holds can still be received.
 */
int cokern_channel_close(struct cokern_channel *channel);

/**
 * Frees the channel, but not what its messages point to.
 */
int cokern_channel_free(struct cokern_channel *channel);

/**
 * Makes a pool of up to `capacity` coroutines, `prefill` of them now. `stack_size` may be 0.
 */
int cokern_job_pool_new(struct cokern_job_pool **pool,
                        size_t capacity,
                        size_t prefill,
                        size_t stack_size);

/**
 * Frees the pool. Its paused jobs stay valid.
 */
int cokern_job_pool_free(struct cokern_job_pool *pool);

/**
 * Runs `entry` until it pauses, which sets `job`, or returns, which sets it to NULL.
 *
 * `-ENOBUFS`: every coroutine of the pool has a job.
 */
int cokern_job_start(struct cokern_job_pool *pool,
                     struct cokern_job **job,
                     cokern_entry entry,
                     void *arg);

/**
 * Runs `*job` until it pauses again, or returns, which sets `job` to NULL.
 */
int cokern_job_resume(struct cokern_job **job);

/**
 * Runs `job` to its end, with each pause failing, and frees it.
 */
int cokern_job_cancel(struct cokern_job *job);

/**
 * Lists what `job` waits on or, with `changes`, what has been removed and then what has been added
 * since the pause before. `count` gives the room in `list`, and gets the number of entries.
 *
 * `-ENOBUFS`: there are more than that. Twice `COKERN_MAX_SOURCES` is always enough.
 */
int cokern_job_sources(struct cokern_job *job,
                       bool changes,
                       struct cokern_source *list,
                       size_t *count);

/**
 * Returns to whoever started or resumed the calling job, until they resume it.
 *
 * `-ECANCELED`: the job is cancelled, and must return. `-EPERM`: the caller is not a job.
 */
int cokern_job_pause(void);

/**
 * Opens or closes a section of the calling job in which a pause does nothing. Sections nest.
 */
int cokern_job_block_pause(bool block);

/**
 * Says that the calling job waits on `source` or, with an `interest` of 0, that it no longer does.
 */
int cokern_job_watch(uint64_t source, unsigned int interest);

/**
 * Sets the calling task's or coroutine's value for `key`, which is any address that is yours, such
 * as a static variable's. NULL removes it. When the owner ends, each `destructor` that is not NULL
 * is called with its value, newest key first; it is not called for a value that was replaced.
 */
int cokern_local_set(const void *key, void *value, cokern_entry destructor);

/**
 * The calling task's or coroutine's value for `key`, or NULL.
 */
int cokern_local_get(const void *key, void **value);

/**
 * Makes a mutex.
 */
int cokern_mutex_new(struct cokern_mutex **mutex);

/**
 * Blocks until it has the lock. `-EDEADLK`: the caller has it already.
 */
int cokern_mutex_lock(struct cokern_mutex *mutex);

/**
 * `cokern_mutex_lock`, or `-EAGAIN` if the lock is held.
 */
int cokern_mutex_try_lock(struct cokern_mutex *mutex);

/**
 * Releases the lock. `-EPERM`: the caller does not have it.
 */
int cokern_mutex_unlock(struct cokern_mutex *mutex);

/**
 * Frees the mutex. `-EBUSY`: it is locked.
 */
int cokern_mutex_free(struct cokern_mutex *mutex);

/**
 * Makes a condition variable.
 */
int cokern_cond_new(struct cokern_cond **cond);

/**
 * Unlocks `mutex`, blocks until signalled, and locks it again, also before it fails with
 * `-ECANCELED` or `-ETIMEDOUT`.
 */
int cokern_cond_wait(struct cokern_cond *cond, struct cokern_mutex *mutex);

/**
 * Wakes the task that has waited longest, if there is one.
 */
int cokern_cond_signal(struct cokern_cond *cond);

/**
 * Wakes every task that waits.
 */
int cokern_cond_broadcast(struct cokern_cond *cond);

/**
 * Frees the condition variable.
 */
int cokern_cond_free(struct cokern_cond *cond);

/**
 * Makes a pool on the caller's kernel. `stack_size` may be 0.
 */
int cokern_pool_new(struct cokern_pool **pool, size_t capacity, size_t stack_size);

/**
 * Blocks until the pool has room, and queues `entry`.
 *
 * `-EAGAIN`: the pool is full and the caller runs in it, so it could wait for ever.
 */
int cokern_pool_submit(struct cokern_pool *pool, cokern_entry entry, void *arg);

/**
 * `cokern_pool_submit`, or `-EAGAIN` if that would wait. The caller need not be a task.
 */
int cokern_pool_try_submit(struct cokern_pool *pool, cokern_entry entry, void *arg);

/**
 * Blocks until all that was submitted has finished. `-EAGAIN`: the caller runs in the pool.
 */
int cokern_pool_wait(struct cokern_pool *pool);

/**
 * Changes the capacity. Lowering it stops nothing that is running.
 */
int cokern_pool_resize(struct cokern_pool *pool, size_t capacity);

/**
 * Cancels every function that has been submitted. One that has not started is still called, already
 * cancelled, so that it can free its argument. The pool stays open.
 */
int cokern_pool_cancel(struct cokern_pool *pool);

/**
 * Frees the pool. What was submitted still runs to its end.
 */
int cokern_pool_free(struct cokern_pool *pool);

/**
 * As `read`, on any descriptor. `count` is 0 at the end of the stream.
 *
 * This and the calls that follow park whatever the descriptor's flags, and ignore signals. A
 * socket's own timeout gives `-EAGAIN`.
 */
int cokern_read(int fd, void *buffer, size_t length, size_t *count);

/**
 * As a blocking `write`, on any descriptor. `count` is less than `length` only if an error cut it
 * short, which the next call returns. A socket raises no `SIGPIPE`.
 */
int cokern_write(int fd, const void *buffer, size_t length, size_t *count);

/**
 * As `recvmsg`.
 */
int cokern_recvmsg(int fd, struct msghdr *message, int flags, size_t *count);

/**
 * As `sendmsg`, with `MSG_NOSIGNAL`.
 */
int cokern_sendmsg(int fd, const struct msghdr *message, int flags, size_t *count);

/**
 * As `accept4`, with `SOCK_CLOEXEC`. The new descriptor goes to `accepted`. Make a listener
 * non-blocking if another program accepts on it too.
 */
int cokern_accept(int fd, struct sockaddr *address, socklen_t *length, int *accepted);

/**
 * As `connect`.
 */
int cokern_connect(int fd, const struct sockaddr *address, socklen_t length);

/**
 * As `close`. The calls above that are parked on `fd` fail with `-EBADF`. Called by a task,
 * it also ends each `cokern_wait` for `fd` on that kernel.
 */
int cokern_close(int fd);
#endif

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* COKERN_H */
