// Mesa's shims leave a timeline semaphore's value undefined. This stands in for libdrm's query, and
// says that all work has finished.

#include <stdint.h>

int drmSyncobjQuery(int device, uint32_t *semaphores, uint64_t *values, uint32_t count) {
    while (count > 0) values[--count] = UINT64_MAX / 2;
    return 0;
}
