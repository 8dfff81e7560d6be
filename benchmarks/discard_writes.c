// Preloaded, makes large writes to a .h5 file succeed without writing, like a disk with no limit.
// HDF5's metadata comes in smaller pieces, and is written. The bytes that were discarded are added
// to the 64-bit count in the file $DISCARDED_BYTES.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <unistd.h>

enum { LARGE = 256000 };
static _Atomic uint64_t *discarded;

__attribute__((constructor)) static void map_count(void) {
    int file = open(getenv("DISCARDED_BYTES"), O_RDWR);
    discarded = mmap(NULL, sizeof *discarded, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    close(file);
}

static int discards(int file, size_t size) {
    if (size < LARGE) return 0;
    char link[32], path[PATH_MAX];
    snprintf(link, sizeof link, "/proc/self/fd/%d", file);
    ssize_t length = readlink(link, path, sizeof path);
    if (length < 3 || memcmp(path + length - 3, ".h5", 3)) return 0;
    *discarded += size;
    return 1;
}

static size_t total(const struct iovec *parts, int count) {
    size_t size = 0;
    while (count-- > 0) size += parts[count].iov_len;
    return size;
}

#define DISCARD_OR_CALL(name, size, ...)             \
    static __typeof__(name) *_Atomic real;           \
    if (discards(file, size)) return size;           \
    if (!real) real = dlsym(RTLD_NEXT, #name);       \
    return real(file, __VA_ARGS__)

ssize_t write(int file, const void *bytes, size_t size) {
    DISCARD_OR_CALL(write, size, bytes, size);
}

ssize_t pwrite(int file, const void *bytes, size_t size, off_t offset) {
    DISCARD_OR_CALL(pwrite, size, bytes, size, offset);
}

ssize_t pwrite64(int file, const void *bytes, size_t size, off64_t offset) {
    DISCARD_OR_CALL(pwrite64, size, bytes, size, offset);
}

ssize_t pwritev(int file, const struct iovec *parts, int count, off_t offset) {
    DISCARD_OR_CALL(pwritev, total(parts, count), parts, count, offset);
}

ssize_t pwritev64(int file, const struct iovec *parts, int count, off64_t offset) {
    DISCARD_OR_CALL(pwritev64, total(parts, count), parts, count, offset);
}
