// Preloaded into a process, makes its n-th change to the files of one folder go wrong.
// With FAULT_TRACE it also lists each change there, for power_loss.py.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

enum { KILL, TEAR, FAIL_ONCE, STAY_FULL };
enum { WROTE, RESIZED, SYNCED, RENAMED, REMOVED };
static volatile struct { long count, at, kind; } *plan;  // shared with the test, through a file
static const char* folder;
static int trace = -1;
static __thread char path[4096];  // of the file that `is_our_file` looked at last

__attribute__((constructor)) static void start(void) {
    folder = getenv("FAULT_FOLDER");
    plan = mmap(0, sizeof *plan, PROT_READ | PROT_WRITE, MAP_SHARED, open(getenv("FAULT_PLAN"), O_RDWR), 0);
    if (getenv("FAULT_TRACE")) trace = open(getenv("FAULT_TRACE"), O_WRONLY | O_APPEND);
}

static int is_ours(const char* name) { return folder && !strncmp(name, folder, strlen(folder)); }

static int is_our_file(int file) {
    char link[32];
    snprintf(link, sizeof link, "/proc/self/fd/%d", file);
    const ssize_t length = readlink(link, path, sizeof path - 1);
    return length > 0 && (path[length] = 0, is_ours(path));
}

static void note(long change, const char* name, long offset, const void* data, size_t size) {
    long head[] = {change, offset, strlen(name), size};
    const struct iovec pieces[] = {{head, sizeof head}, {(void*)name, strlen(name)}, {(void*)data, size}};
    if (trace >= 0) writev(trace, pieces, 3);
}

// Whether this call fails. It does not return if the process is to die before the call.
static int fails(int needs_space, int can_tear) {
    const long number = __sync_add_and_fetch(&plan->count, 1);
    if (!plan->at || number < plan->at || (number > plan->at && plan->kind != STAY_FULL)) return 0;
    if (plan->kind == KILL || (plan->kind == TEAR && !can_tear)) raise(SIGKILL);
    errno = ENOSPC;
    return needs_space || number == plan->at;
}

// A kill can cut a write short only between pages, so small ones are whole or absent.
static ssize_t write_ours(int file, const struct iovec* pieces, int count, off64_t at) {
    if (fails(1, pieces->iov_len > 64)) {
        if (plan->kind != TEAR) return -1;
        const size_t half = pieces->iov_len / 2;
        syscall(SYS_pwrite64, file, pieces->iov_base, half > 4096 ? half / 4096 * 4096 : half, at), raise(SIGKILL);
    }
    const ssize_t written = syscall(SYS_pwritev, file, pieces, count, at, 0);
    for (ssize_t left = written, size; left > 0; left -= size, at += size, ++pieces)
        note(WROTE, path, at, pieces->iov_base, size = left < pieces->iov_len ? left : pieces->iov_len);
    return written;
}

#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

ssize_t write(int file, const void* data, size_t size) {
    if (!is_our_file(file)) return REAL(write)(file, data, size);
    const ssize_t written = write_ours(file, &(struct iovec){(void*)data, size}, 1, lseek(file, 0, SEEK_CUR));
    if (written > 0) lseek(file, written, SEEK_CUR);
    return written;
}

#define AT_AN_OFFSET(pwrite, pwritev, ftruncate, fallocate)                                                     \
    ssize_t pwrite(int file, const void* data, size_t size, off_t at) {                                         \
        return is_our_file(file) ? write_ours(file, &(struct iovec){(void*)data, size}, 1, at) : REAL(pwrite)(file, data, size, at); \
    }                                                                                                           \
    ssize_t pwritev(int file, const struct iovec* pieces, int count, off_t at) {                                \
        return is_our_file(file) ? write_ours(file, pieces, count, at) : REAL(pwritev)(file, pieces, count, at); \
    }                                                                                                           \
    int ftruncate(int file, off_t size) {                                                                       \
        if (is_our_file(file) && (fails(0, 0) || (note(RESIZED, path, size, 0, 0), 0))) return -1;              \
        return REAL(ftruncate)(file, size);                                                                     \
    }                                                                                                           \
    int fallocate(int file, int mode, off_t at, off_t size) { /* not counted, as the writer does without it */  \
        if (is_our_file(file) && plan->kind == STAY_FULL && plan->at && plan->count >= plan->at) return errno = ENOSPC, -1; \
        return REAL(fallocate)(file, mode, at, size);                                                           \
    }
AT_AN_OFFSET(pwrite, pwritev, ftruncate, fallocate)
AT_AN_OFFSET(pwrite64, pwritev64, ftruncate64, fallocate64)

int fsync(int file) {
    if (is_our_file(file) && (fails(0, 0) || (note(SYNCED, path, 0, 0, 0), 0))) return -1;
    return REAL(fsync)(file);
}

int rename(const char* from, const char* to) {
    if (is_ours(from) && !access(from, F_OK) && (fails(0, 0) || (note(RENAMED, from, 0, to, strlen(to)), 0))) return -1;
    return REAL(rename)(from, to);
}

int unlink(const char* name) {
    if (is_ours(name) && !access(name, F_OK) && (fails(0, 0) || (note(REMOVED, name, 0, 0, 0), 0))) return -1;
    return REAL(unlink)(name);
}
