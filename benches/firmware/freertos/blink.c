// `cokern_blink`, on FreeRTOS. A notification is its lightest signal.
#include <FreeRTOS.h>
#include <task.h>

#include "board.h"

enum { WORDS = 512 / sizeof(StackType_t) };
static StackType_t stacks[2][WORDS];
static StaticTask_t tasks[2];

static void ticker(void *blinker) {
  for (;;) {
    vTaskDelay(pdMS_TO_TICKS(10));
    xTaskNotifyGive(blinker);
  }
}

static void blinker(void *unused) {
  for (uint32_t count = 1;; count++) {
    ulTaskNotifyTake(pdTRUE, portMAX_DELAY);
    show(count);
  }
}

int main(void) {
  TaskHandle_t waiter = xTaskCreateStatic(blinker, NULL, WORDS, NULL, 1, stacks[0], &tasks[0]);
  xTaskCreateStatic(ticker, NULL, WORDS, waiter, 1, stacks[1], &tasks[1]);
  vTaskStartScheduler();
  return 1;
}
