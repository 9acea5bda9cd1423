// No tasks: the flash that the others add to.
#include "board.h"

int main(void) {
  for (uint32_t count = 1;; count++) show(count);
}
