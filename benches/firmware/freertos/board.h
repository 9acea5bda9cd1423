// What `src/lib.rs` is to the Rust programs: the mps2-an386 board, and start-up code.
#include <stddef.h>
#include <stdint.h>

#define REGISTER(address) (*(volatile uint32_t *)(address))

int main(void);

static void semihost(int operation, const void *argument) {
  register int r0 __asm__("r0") = operation;
  register const void *r1 __asm__("r1") = argument;
  __asm__ volatile("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory");
}

static _Noreturn void stop(int succeeded) {
  for (;;) semihost(0x18, (void *)(succeeded ? 0x20026 : 0x20023));
}

// Shows `count` on the LEDs. The third ends the program.
static inline void show(uint32_t count) {
  REGISTER(0x40028000) = count;
  if (count == 3) stop(1);
}

// Smaller than a C library's. The linker drops it if nothing calls it.
__attribute__((used)) void *memset(void *start, int value, size_t size) {
  for (volatile char *byte = start; size--;) *byte++ = value;
  return start;
}

// QEMU loads every section where it runs, so there is nothing to copy.
static void reset(void) {
  REGISTER(0xE000ED88) |= 0xF << 20;  // The floating-point unit.
  main();
  stop(0);
}

extern char stack_top[];
#ifdef INC_FREERTOS_H
void vPortSVCHandler(void), xPortPendSVHandler(void), xPortSysTickHandler(void);
#define HANDLERS [11] = vPortSVCHandler, [14] = xPortPendSVHandler, xPortSysTickHandler
#else
#define HANDLERS
#endif
__attribute__((section(".vectors"), used)) static void *const vectors[16] = {stack_top, reset, HANDLERS};
