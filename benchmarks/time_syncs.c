// Preloaded into a process, adds the seconds of each sync to the file SYNC_TIMES, as a double.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + 1e-9 * time.tv_nsec;
}

static int timed(const char* name, int file) {
    int (*const real)(int) = dlsym(RTLD_NEXT, name);
    const double began = now();
    const int result = real(file);
    const double seconds = now() - began;
    const int times = open(getenv("SYNC_TIMES"), O_WRONLY | O_APPEND);
    if (write(times, &seconds, sizeof seconds) != sizeof seconds) abort();
    close(times);
    return result;
}

int fsync(int file) { return timed("fsync", file); }
int fdatasync(int file) { return timed("fdatasync", file); }
