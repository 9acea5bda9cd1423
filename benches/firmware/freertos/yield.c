// `cokern_yield`, on FreeRTOS.
#include <FreeRTOS.h>
#include <task.h>

#include "board.h"

enum { WORDS = 512, YIELDS = 100000, TIMER = 0x40000000 };
static StackType_t stacks[2][WORDS];
static StaticTask_t tasks[2];

static void yielder(void *unused) {
  REGISTER(TIMER + 8) = REGISTER(TIMER + 4) = UINT32_MAX;
  REGISTER(TIMER) = 1;
  for (int count = 0; count < YIELDS; count++) taskYIELD();
  // A tick is 40 ns, and QEMU is told to count 64 ns for an instruction.
  uint32_t each = ((UINT32_MAX - REGISTER(TIMER + 4)) / 8 * 5 + YIELDS) / (2 * YIELDS);
  char text[12], *first = text + sizeof text;
  for (*--first = 0, *--first = '\n'; each; each /= 10) *--first = '0' + each % 10;
  semihost(4, first);
  stop(1);
}

int main(void) {
  for (int index = 0; index < 2; index++) {
    xTaskCreateStatic(yielder, NULL, WORDS, NULL, 1, stacks[index], &tasks[index]);
  }
  vTaskStartScheduler();
  return 1;
}
