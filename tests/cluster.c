// Preloaded into a process, makes the system behave as on a cluster. Each variable is optional.
//   LOCKS: "none" as on Cray DVS, "nfs", or "local" for locks that no other process sees
//   NODE: the machine's name
//   PAGE: the size of a page
//   BAD_CLOSE: while a file of this name exists, syncing a recording fails, and so does closing it
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/utsname.h>
#include <unistd.h>

#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

static int fail(int code) {
    errno = code;
    return -1;
}

int flock(int file, int how) {
    const char* locks = getenv("LOCKS");
    if (locks && !strcmp(locks, "none")) return fail(524);
    if (locks && !strcmp(locks, "local")) return 0;
    const int is_read_only = (fcntl(file, F_GETFL) & O_ACCMODE) == O_RDONLY;
    if (locks && how & LOCK_EX && is_read_only) return fail(EBADF);
    return REAL(flock)(file, how);
}

int uname(struct utsname* about) {
    const int result = REAL(uname)(about);
    if (getenv("NODE")) strcpy(about->nodename, getenv("NODE"));
    return result;
}

long sysconf(int name) {
    return name == _SC_PAGESIZE && getenv("PAGE") ? atol(getenv("PAGE")) : REAL(sysconf)(name);
}

static int is_broken(int file) {
    char link[32], path[4096] = "";
    if (!getenv("BAD_CLOSE") || access(getenv("BAD_CLOSE"), F_OK)) return 0;
    snprintf(link, sizeof link, "/proc/self/fd/%d", file);
    return readlink(link, path, sizeof path - 1) > 0 && strstr(path, ".h5");
}

int fsync(int file) { return is_broken(file) ? fail(EDQUOT) : REAL(fsync)(file); }

int close(int file) {
    const int fails = is_broken(file), result = REAL(close)(file);
    return fails ? fail(EDQUOT) : result;
}
