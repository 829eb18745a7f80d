/* Starts a program on QEMU's mps3-an547, and counts its instructions. */
#include "board.h"

#define REGISTER(address) (*(volatile uint32_t *)(address))
#define COPROCESSORS REGISTER(0xE000ED88)
#define TICK_CONTROL REGISTER(0xE000E010)
#define TICK_RELOAD REGISTER(0xE000E014)
#define TICK_VALUE REGISTER(0xE000E018)
#define TICK_MASK 0xFFFFFF

enum { WRITE_CHARACTER = 0x03, EXIT_WITH_STATUS = 0x20, APPLICATION_EXIT = 0x20026 };

int main(void);
extern char stack_top[];
static uint32_t started, ticks;

static void semihost(int operation, const void *argument)
{
    register int r0 __asm__("r0") = operation;
    register const void *r1 __asm__("r1") = argument;
    __asm__ volatile("bkpt 0xAB" : "+r"(r0) : "r"(r1) : "memory");
}

static void leave(int status)
{
    const int block[] = {APPLICATION_EXIT, status};
    semihost(EXIT_WITH_STATUS, block);
}

static void print_digits(uint32_t number)
{
    const char digit = (char)('0' + number % 10);
    if (number >= 10) print_digits(number / 10);
    semihost(WRITE_CHARACTER, &digit);
}

void print(uint32_t number)
{
    print_digits(number);
    semihost(WRITE_CHARACTER, "\n");
}

void start_counting(void) { started = TICK_VALUE; }

void stop_counting(void) { ticks += (started - TICK_VALUE) & TICK_MASK; }

/* QEMU's clock advances by instructions. A loop of a known length gives their number for a tick. */
uint32_t take_count(void)
{
    const uint64_t counted = ticks;
    uint32_t turns = 1000000;
    ticks = 0;
    start_counting();
    __asm__ volatile("1: subs %0, #1\n bne 1b" : "+r"(turns) : : "cc");
    stop_counting();
    turns = ticks;
    ticks = 0;
    return (uint32_t)(counted * 2000000 / turns);
}

static void fault(void) { leave(99); }

static void reset(void)
{
    COPROCESSORS |= 0xF << 20; /* The FPU. */
    __asm__ volatile("dsb\n isb");
    TICK_RELOAD = TICK_MASK;
    TICK_CONTROL = 5; /* On, with the processor's clock. */
    leave(main());
}

__attribute__((used, section(".vectors"))) static const struct {
    char *stack;
    void (*handlers[3])(void);
} vectors = {stack_top, {reset, fault, fault}};
