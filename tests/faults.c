// Preloaded into a process, makes its n-th change to the files of one folder go wrong.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { KILL, TEAR, FAIL_ONCE, STAY_FULL };
static volatile struct { long count, at, kind; } *plan;  // shared with the test, through a file
static const char* folder;

__attribute__((constructor)) static void start(void) {
    folder = getenv("FAULT_FOLDER");
    plan = mmap(0, sizeof *plan, PROT_READ | PROT_WRITE, MAP_SHARED, open(getenv("FAULT_PLAN"), O_RDWR), 0);
}

static int is_ours(const char* path) { return folder && !strncmp(path, folder, strlen(folder)); }

static int is_our_file(int file) {
    char link[32], path[4096] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", file);
    return readlink(link, path, sizeof path - 1) > 0 && is_ours(path);
}

// Whether this call fails. It does not return if the process is to die before the call.
static int fails(int needs_space, int can_tear) {
    const long number = ++plan->count;
    if (!plan->at || number < plan->at || (number > plan->at && plan->kind != STAY_FULL)) return 0;
    if (plan->kind == KILL || (plan->kind == TEAR && !can_tear)) raise(SIGKILL);
    errno = ENOSPC;
    return needs_space || number == plan->at;
}

#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))
// A kill can cut a write short only between pages, so small ones are whole or absent.
#define WRITE(name, parameters, ...)                               \
    ssize_t name parameters {                                      \
        if (is_our_file(file) && fails(1, size > 64)) {            \
            if (plan->kind != TEAR) return -1;                     \
            size /= 2, REAL(name)(__VA_ARGS__), raise(SIGKILL);    \
        }                                                          \
        return REAL(name)(__VA_ARGS__);                            \
    }
#define OTHER(name, parameters, ours, ...) \
    int name parameters { return ours && fails(0, 0) ? -1 : REAL(name)(__VA_ARGS__); }

WRITE(write, (int file, const void* data, size_t size), file, data, size)
WRITE(pwrite, (int file, const void* data, size_t size, off_t at), file, data, size, at)
WRITE(pwrite64, (int file, const void* data, size_t size, off64_t at), file, data, size, at)
OTHER(ftruncate, (int file, off_t size), is_our_file(file), file, size)
OTHER(ftruncate64, (int file, off64_t size), is_our_file(file), file, size)
OTHER(fsync, (int file), is_our_file(file), file)
OTHER(rename, (const char* from, const char* to), is_ours(from), from, to)
OTHER(unlink, (const char* path), is_ours(path) && !access(path, F_OK), path)
