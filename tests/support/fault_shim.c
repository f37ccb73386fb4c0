/* Preloaded into one run by test_faults.py, it makes something happen at that run's Nth step on the file system.

   FAULT_AT      N. The shim says "[fault]" on stderr when it gets there.
   FAULT         kill, interrupt or stop: that signal. full: this and all later steps that need room fail.
                 unprivileged: nothing happens, but permissions hold for root too.
   FAULT_SYSTEM  named: there are no nameless files, as on macOS and NFS. linkless: nor hard links, as on FAT. */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

static atomic_int steps;

static int is(const char* variable, const char* value) { return getenv(variable) && !strcmp(getenv(variable), value); }

__attribute__((constructor)) static void start(void) {
  unsetenv("LD_PRELOAD");
  /* Without its capabilities, root is bound by permissions like anyone. */
  struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
  struct __user_cap_data_struct none[2] = {{0}};
  if (is("FAULT", "unprivileged")) syscall(SYS_capset, &header, none);
}

/* Whether the disk is full. */
static int step(void) {
  const int at = getenv("FAULT_AT") ? atoi(getenv("FAULT_AT")) : 0;
  const int now = ++steps;
  if (now == at) {
    fputs("[fault]\n", stderr);
    kill(getpid(), is("FAULT", "kill")        ? SIGKILL
                   : is("FAULT", "interrupt") ? SIGINT
                   : is("FAULT", "stop")      ? SIGSTOP
                                              : 0);
  }
  return at > 0 && now >= at && is("FAULT", "full");
}

static int refuse(int cause) {
  errno = cause;
  return -1;
}

int open(const char* path, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  const int is_nameless = (flags & O_TMPFILE) == O_TMPFILE;
  const int creates = is_nameless || (flags & O_CREAT);
  const mode_t mode = creates ? va_arg(rest, mode_t) : 0;
  va_end(rest);
  if (is_nameless && getenv("FAULT_SYSTEM")) return refuse(EOPNOTSUPP);
  return creates && step() ? refuse(ENOSPC) : REAL(open)(path, flags, mode);
}

ssize_t pwrite(int file, const void* bytes, size_t size, off_t offset) {
  return step() ? refuse(ENOSPC) : REAL(pwrite)(file, bytes, size, offset);
}

int fallocate(int file, int mode, off_t offset, off_t size) {
  return step() ? refuse(ENOSPC) : REAL(fallocate)(file, mode, offset, size);
}

int fsync(int file) { return step() ? refuse(ENOSPC) : 0; }
int rename(const char* from, const char* to) { return step() ? refuse(ENOSPC) : REAL(rename)(from, to); }

int linkat(int from_folder, const char* from, int to_folder, const char* to, int flags) {
  if (is("FAULT_SYSTEM", "linkless")) return refuse(EPERM);
  return step() ? refuse(ENOSPC) : REAL(linkat)(from_folder, from, to_folder, to, flags);
}

int link(const char* from, const char* to) { return linkat(AT_FDCWD, from, AT_FDCWD, to, 0); }

char* mkdtemp(char* pattern) {
  if (!step()) return REAL(mkdtemp)(pattern);
  errno = ENOSPC;
  return NULL;
}

int remove(const char* path) {
  step();
  return REAL(remove)(path);
}

/* The step comes once the file is mapped, and before it is parsed. */
void* mmap(void* address, size_t size, int access, int flags, int file, off_t offset) {
  void* mapped = (void*)syscall(SYS_mmap, address, size, access, flags, file, offset);
  if (file >= 0 && is("FAULT", "stop")) step();
  return mapped;
}

int flock(int file, int operation) {
  const int result = REAL(flock)(file, operation);
  const int cause = errno;
  if (result != 0) fputs("[waiting]\n", stderr);
  errno = cause;
  return result;
}
