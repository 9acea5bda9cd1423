/* 16 KiB of RAM. The main stack lies below the statics, so that overflowing it faults. */
MEMORY
{
  FLASH : ORIGIN = 0x00000000, LENGTH = 256K
  STACK : ORIGIN = 0x20000000, LENGTH = 16K - STATICS
  RAM : ORIGIN = 0x20004000 - STATICS, LENGTH = STATICS
}
_stack_end = ORIGIN(STACK);
_stack_start = ORIGIN(STACK) + LENGTH(STACK);
