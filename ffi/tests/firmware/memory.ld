/* Its user defines CODE and RAM for each board. QEMU loads every section where it runs, so there is
   nothing to copy at reset. */
stack_top = RAM + 0x200000;
SECTIONS
{
  .text CODE : { KEEP(*(.vectors)) *(.text*) *(.rodata*) *(.data.rel.ro*) }
  .ARM.exidx : { *(.ARM.exidx*) }
  .data RAM : { *(.data*) }
  .bss : { *(.bss*) }
}
