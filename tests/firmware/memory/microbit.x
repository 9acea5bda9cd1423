/* 16 KiB of RAM. The main stack lies below the statics, so that overflowing it faults. */
MEMORY
{
  FLASH : ORIGIN = 0x00000000, LENGTH = 256K
  STACK : ORIGIN = 0x20000000, LENGTH = 12K + 256
  RAM : ORIGIN = 0x20003100, LENGTH = 4K - 256
}
_stack_end = ORIGIN(STACK);
_stack_start = ORIGIN(STACK) + LENGTH(STACK);
