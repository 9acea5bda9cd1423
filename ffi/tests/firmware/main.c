// A whole firmware image in C, for a Cortex-M4F or a Cortex-M33, with no heap and no C library. It reports through
// semihosting. Its last task overflows its stack on purpose.
#include <cokern.h>

#define REGISTER(address) (*(volatile uint32_t *)(address))
#define STRING(line) #line
#define AT(line) "failed at line " STRING(line)
#define MUST(condition) ((condition) ? (void)0 : cokern_fatal(AT(__LINE__)))

enum { MILLISECOND = 1000000, BUTTON = 1, ROUNDING = 3 << 22 };
// newlib's numbers.
enum { EPERM = 1, ENOMEM = 12, ETIMEDOUT = 116 };

static void semihost(int operation, const void *argument) {
  register int r0 __asm__("r0") = operation;
  register const void *r1 __asm__("r1") = argument;
  __asm__ volatile("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory");
}

static void say(const char *line) {
  semihost(4, line);
  semihost(4, "\n");
}

void cokern_fatal(const char *message) {
  say(message);
  for (;;) semihost(0x18, (void *)0x20026);
}

// The poller: SysTick is the clock, and a button is pressed at the fiftieth tick.
static volatile uint32_t ticks;
static uint64_t button_token;
static bool button_watched;

static void tick(void) { ticks++; }
static uint64_t now(void *context) { return (uint64_t)ticks * MILLISECOND; }
static void unwatch(void *context, uint64_t source) { button_watched = false; }
static void wake(void *context) { __asm__ volatile("sev"); }

static int watch(void *context, uint64_t source, unsigned interest, uint64_t token) {
  button_watched = true;
  button_token = token;
  return 0;
}

static int poll(void *context, uint64_t deadline, cokern_events *events) {
  if (button_watched && ticks >= 50) {
    button_watched = false;
    return cokern_events_push(events, BUTTON, COKERN_READABLE, button_token, COKERN_READABLE);
  }
  if (now(context) < deadline) __asm__ volatile("wfi");
  return 0;
}

static const cokern_poller poller = {NULL, now, watch, unwatch, poll, wake, {0}};
static char kernel_memory[512], stacks[3][4096];
static int error_number, blinks;

int *__errno(void) { return &error_number; }

static cokern_options on(const char *name, int stack) {
  return (cokern_options){.name = name, .memory = stacks[stack], .stack_size = sizeof stacks[stack]};
}

static void *count(void *from) {
  char *next = from;
  while (cokern_coroutine_suspend(next, NULL) == 0) next++;
  return NULL;
}

static void blink(void *unused) {
  cokern_options options = on("counter", 2);
  cokern_coroutine *counter;
  void *value;
  MUST(cokern_coroutine_new(&counter, count, &options) == 0);
  error_number = 7;
  __builtin_arm_set_fpscr(ROUNDING);
  while (cokern_sleep(MILLISECOND) == 0) {
    MUST(cokern_coroutine_resume(counter, stacks, &value, NULL) == 0 && value == stacks[0] + blinks++);
    MUST(error_number == 7 && (__builtin_arm_get_fpscr() & ROUNDING) == ROUNDING);
  }
  MUST(cokern_coroutine_free(counter) == 0);
}

static void overflow(void *unused) {
  volatile char frame[sizeof stacks[0]];
  for (unsigned i = 0; i < sizeof frame; i++) frame[i] = 0;
}

static void control(void *unused) {
  cokern_options options = on("blink", 0);
  cokern_task *task;
  MUST(cokern_spawn_with(&task, blink, NULL, &options, NULL) == 0);
  MUST(cokern_set_deadline(10 * MILLISECOND, NULL) == 0);
  MUST(cokern_wait(BUTTON, COKERN_READABLE, NULL) == -ETIMEDOUT);
  MUST(cokern_set_deadline(COKERN_NEVER, NULL) == 0);
  MUST(cokern_wait(BUTTON, COKERN_READABLE, NULL) == 0 && ticks >= 50 && blinks > 10);
  MUST(error_number == 0 && (__builtin_arm_get_fpscr() & ROUNDING) == 0);
  MUST(cokern_cancel(task) == 0 && cokern_join(task) == 0);
}

static void reset(void) {
  cokern_kernel *kernel;
  cokern_options first = on("control", 1), last = on("greedy", 1);
  REGISTER(0xE000ED88) |= 0xF << 20;  // The floating-point unit.
  REGISTER(0xE000E014) = 25000 - 1;   // SysTick, each millisecond at 25 MHz.
  REGISTER(0xE000E010) = 7;
  MUST(cokern_yield() == -EPERM && cokern_kernel_init(&kernel, &poller, kernel_memory, 64) == -ENOMEM);
  MUST(cokern_kernel_init(&kernel, &poller, kernel_memory, sizeof kernel_memory) == 0);
  MUST(cokern_spawn_with(NULL, control, NULL, &first, kernel) == 0 && cokern_kernel_run(kernel) == 0);
  say("all tasks have ended");
  MUST(cokern_spawn_with(NULL, overflow, NULL, &last, kernel) == 0);
  cokern_kernel_run(kernel);
  cokern_fatal("the overflow went unnoticed");
}

static void fault(void) {
  cokern_on_fault();
  cokern_fatal("a fault that is no overflow");
}

extern char stack_top[];
__attribute__((section(".vectors"), used)) static void *const vectors[16] = {stack_top, reset, [3] = fault, [15] = tick};
