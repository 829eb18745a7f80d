#include <stdint.h>

void print(uint32_t number);
void start_counting(void);
void stop_counting(void);
/* Returns the instructions between all starts and stops since it was last called. */
uint32_t take_count(void);
