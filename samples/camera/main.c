/* Prints the red spots in one frame of RGB bytes, which it reads from stdin. */
#include <stdio.h>

#include "spots.h"

static _Alignas(32) uint8_t arena[SPOTS_ARENA_SIZE];
static uint8_t frame[SPOTS_INPUT0_SIZE];

int main(void)
{
    float boxes[SPOTS_OUTPUT0_SIZE];
    int32_t count;
    const void *inputs[] = {frame};
    void *outputs[] = {boxes, &count};

    if (fread(frame, sizeof frame, 1, stdin) != 1) return 1;
    if (spots_run(arena, inputs, outputs) != 0) return 2;
    for (const float *box = boxes; box < boxes + 4 * count; box += 4)
        printf("a spot from (%.0f, %.0f) to (%.0f, %.0f)\n", box[0], box[1], box[2], box[3]);
    return 0;
}
