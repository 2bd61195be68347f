/* op NAME ARG...: makes one system call, and prints "ok" or the name of its errno. Either answer
 * shows that the command started. A few names set something up and then run a command. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <sys/xattr.h>
#include <netinet/in.h>
#include <unistd.h>
#ifdef __linux__
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#endif

#define IS(word) (!strcmp(v[0], word))
static int at = AT_FDCWD;
static long perform(char **v);

static long put(const char *path, int flags) {
  int fd = openat(at, path, O_WRONLY | flags, 0644);
  return fd < 0 ? -1 : write(fd, "x", 1);
}

static long unix_socket(const char *path, int binding) {
  struct sockaddr_un address = {.sun_family = AF_UNIX};
  strncpy(address.sun_path, path, sizeof address.sun_path - 1);
  socklen_t size = offsetof(struct sockaddr_un, sun_path) + strlen(path);
  if (path[0] == '@') address.sun_path[0] = 0;
  int fd = socket(AF_UNIX, SOCK_STREAM, 0);
  return binding ? bind(fd, (void *)&address, size) : connect(fd, (void *)&address, size);
}

/* Port 0 means a listener of our own. */
static long loopback(int port) {
  struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(port)};
  address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
  socklen_t size = sizeof address;
  int server = socket(AF_INET, SOCK_STREAM, 0);
  if (!port && (bind(server, (void *)&address, size) || listen(server, 1) ||
                getsockname(server, (void *)&address, &size))) return -1;
  return connect(socket(AF_INET, SOCK_STREAM, 0), (void *)&address, size);
}

static void *in_thread(void *v) { return (void *)(long)(perform(v) < 0 ? errno : 0); }

#ifdef __linux__
/* "NUMBER=ERRNO,...": those calls fail so, as they would on a restricted host. */
static long deny(char *list) {
  struct sock_filter code[128] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0)};
  unsigned short n = 1;
  for (char *pair = strtok(list, ","); pair; pair = strtok(NULL, ",")) {
    code[n++] = (struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JEQ, atoi(pair), 0, 1);
    code[n++] = (struct sock_filter)BPF_STMT(BPF_RET, SECCOMP_RET_ERRNO | atoi(strchr(pair, '=') + 1));
  }
  code[n++] = (struct sock_filter)BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW);
  struct sock_fprog program = {n, code};
  return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ? -1 : prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program);
}

static long perform_on_linux(char **v) {
  unsigned long long how[3] = {O_WRONLY | O_CREAT, 0644}, writable[4] = {0, 1};
  if (IS("xattr")) { /* An old tmpfs has no user attributes, but has access control lists. */
    unsigned list[] = {2, 1 | 7 << 16, -1, 4, -1, 32, -1};
    long result = setxattr(v[1], "user.test", "x", 1, 0);
    return result < 0 && errno == ENOTSUP ? setxattr(v[1], "system.posix_acl_access", list, sizeof list, 0) : result;
  }
  if (IS("tmpfile")) return open(v[1], O_TMPFILE | O_WRONLY, 0644);
  if (IS("openat2")) return syscall(437, at, v[1], how, sizeof how);
  if (IS("exchange")) return syscall(SYS_renameat2, at, v[1], at, v[2], 2);
  if (IS("unlock")) return syscall(442, at, v[1], 0, writable, sizeof writable);
  if (IS("unmount")) return umount2(v[1], MNT_DETACH);
  if (IS("mount")) return unshare(CLONE_NEWUSER | CLONE_NEWNS) ? -1 : mount("none", v[1], "tmpfs", 0, NULL);
  if (IS("syscall")) return syscall(strtol(v[1], NULL, 0), -1L, v[2] ? strtoul(v[2], NULL, 0) : -1UL, -1L, -1L, -1L, -1L);
  if (IS("abi")) exit(printf("%ld\n", syscall(444, NULL, 0, 1)) < 0);
  if (IS("deny")) return deny(v[1]) ? -1 : execvp(v[2], v + 2);
  if (IS("own-hostname")) return unshare(CLONE_NEWUTS) ? -1 : execvp(v[1], v + 1);
  if (IS("ioctl")) return syscall(SYS_ioctl, open(v[1], O_RDONLY), strtoul(v[2], NULL, 0), NULL);
#ifdef __x86_64__
  if (IS("ioctl32")) {
    long result = 54, fd = open(v[1], O_RDONLY), request = strtoul(v[2], NULL, 0);
    __asm__ volatile("int $0x80" : "+a"(result) : "b"(fd), "c"(request), "d"(0) : "r8", "r9", "r10", "r11", "memory");
    return errno = -(int)result, (int)result;
  }
  if (IS("path32")) { /* NUMBER PATH FLAGS: a 32-bit call. openat gets its directory first. */
    long result = atoi(v[1]), shift = result == 295;
    char *path = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_32BIT, -1, 0);
    long words[] = {AT_FDCWD, (long)strncpy(path, v[2], 4095), atoi(v[3]), 0}, *w = words + 1 - shift;
    __asm__ volatile("int $0x80" : "+a"(result) : "b"(w[0]), "c"(w[1]), "d"(w[2]) : "r8", "r9", "r10", "r11", "memory");
    return errno = -(int)result, (int)result;
  }
  if (IS("i386-getpid")) {
    long result = 20;
    __asm__ volatile("int $0x80" : "+a"(result) : : "r8", "r9", "r10", "r11", "memory");
    return result;
  }
#endif
  exit(2);
}
#endif

static long perform(char **v) {
  struct timespec times[2] = {{1000000000, 0}, {1000000000, 0}};
  if (IS("create")) return put(v[1], O_CREAT);
  if (IS("overwrite")) return put(v[1], 0);
  if (IS("append")) return put(v[1], O_APPEND);
  if (IS("open")) return openat(at, v[1], O_RDWR);
  if (IS("read")) return read(openat(at, v[1], O_RDONLY), times, 1) == 1 ? 0 : (errno = ENOENT, -1);
  if (IS("truncate")) return truncate(v[1], 0);
  if (IS("open-truncate")) return openat(at, v[1], O_RDONLY | O_TRUNC);
  if (IS("open-3-truncate")) return openat(at, v[1], 3 | O_TRUNC);
  if (IS("unlink")) return unlinkat(at, v[1], 0);
  if (IS("mkdir")) return mkdirat(at, v[1], 0755);
  if (IS("rmdir")) return unlinkat(at, v[1], AT_REMOVEDIR);
  if (IS("symlink")) return symlinkat("target", at, v[1]);
  if (IS("mkfifo")) return mkfifo(v[1], 0644);
  if (IS("rename")) return renameat(at, v[1], at, v[2]);
  if (IS("link")) return linkat(at, v[1], at, v[2], 0);
  if (IS("chmod")) return fchmodat(at, v[1], 0700, 0);
  if (IS("fchmod")) return fchmod(openat(at, v[1], O_RDONLY), 0700);
  if (IS("chown")) return fchownat(at, v[1], getuid(), getgid(), 0);
  if (IS("utime")) return utimensat(at, v[1], times, 0);
  if (IS("bind") || IS("connect")) return unix_socket(v[1], IS("bind"));
  if (IS("loopback")) return loopback(atoi(v[1]));
  if (IS("signal")) return kill(atoi(v[1]), 0);
  if (IS("at")) return (at = open(v[1], O_RDONLY)) < 0 ? -1 : perform(v + 2);
  if (IS("ignore")) return signal(atoi(v[1]), SIG_IGN) == SIG_ERR ? -1 : execvp(v[2], v + 2);
  if (IS("heed-signals")) {
    for (int number = 1; number < NSIG; number++) signal(number, SIG_DFL);
    return execvp(v[1], v + 1);
  }
  if (IS("block")) {
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, atoi(v[1]));
    return sigprocmask(SIG_BLOCK, &set, NULL) ? -1 : execvp(v[2], v + 2);
  }
  if (IS("thread")) {
    pthread_t thread;
    void *result;
    if (pthread_create(&thread, NULL, in_thread, v + 1) || pthread_join(thread, &result)) exit(2);
    return (errno = (long)result) ? -1 : 0;
  }
  if (IS("flood")) { /* COUNT FORMAT: creates that many files, each named with its number twice */
    char path[4096];
    long result = 0;
    for (int n = 0; n < atoi(v[1]); n++) {
      snprintf(path, sizeof path, v[2], n % 100, n);
      if ((result = open(path, O_WRONLY | O_CREAT, 0644)) >= 0) close(result);
    }
    return result;
  }
#ifdef __linux__
  return perform_on_linux(v);
#else
  exit(2);
#endif
}

int main(int count, char **v) {
  if (count < 2) return 2;
  if (perform(v + 1) >= 0) return puts("ok") < 0;
#define NAME(code) if (errno == code) return puts(#code) < 0;
  NAME(EROFS) NAME(EACCES) NAME(EPERM) NAME(EXDEV) NAME(EBUSY) NAME(ENOENT) NAME(ENOSYS) NAME(ENXIO)
  NAME(ECONNREFUSED) NAME(ENOTSUP)
  return printf("errno %d\n", errno) < 0;
}
