/* QEMU's mps2-an386. It loads every section where it runs, so there is nothing to copy at reset. */
stack_top = 0x20400000;
SECTIONS
{
  .text 0 : { KEEP(*(.vectors)) *(.text*) *(.rodata*) *(.data.rel.ro*) }
  .ARM.exidx : { *(.ARM.exidx*) }
  .data 0x20000000 : { *(.data*) *(.bss*) }
}
