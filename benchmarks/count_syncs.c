// Preloaded into a process, adds a byte to the file SYNC_COUNT for each sync.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

static int counted(const char* name, int file) {
    const int count = open(getenv("SYNC_COUNT"), O_WRONLY | O_APPEND);
    if (write(count, "!", 1) != 1) abort();
    close(count);
    int (*const real)(int) = dlsym(RTLD_NEXT, name);
    return real(file);
}

int fsync(int file) { return counted("fsync", file); }
int fdatasync(int file) { return counted("fdatasync", file); }
