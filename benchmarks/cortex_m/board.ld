/* QEMU loads every section where it runs, so nothing has to be copied or cleared. */
MEMORY {
    ITCM (rx) : ORIGIN = 0, LENGTH = 512K
    DDR (rwx) : ORIGIN = 0x60000000, LENGTH = 256M
}
stack_top = ORIGIN(DDR) + LENGTH(DDR);
SECTIONS {
    .vectors : { KEEP(*(.vectors)) } > ITCM
    .text : { *(.text*) *(.rodata*) } > DDR
    .ARM.exidx : { *(.ARM.exidx*) } > DDR
    .data : ALIGN(4096) { *(.data*) } > DDR
    .bss : { *(.bss*) *(COMMON) } > DDR
}
