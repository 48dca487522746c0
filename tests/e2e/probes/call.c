/* Makes one harmless system call, named by the argument, and prints "ok" or the name of its error.
 * The call is made in a child, so that one which the kernel answers with a signal is reported too. */
#include <errno.h>
#include <linux/io_uring.h>
#include <linux/keyctl.h>
#include <linux/perf_event.h>
#include <linux/sched.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define IS(text) (strcmp(name, text) == 0)

static long leave_if_child(long pid) {
    if (pid == 0) _exit(0);
    return pid;
}

static long call(const char *name) {
    char key = 'x';
    if (IS("tiocsti")) return syscall(SYS_ioctl, 0, TIOCSTI, &key);
    /* The kernel ignores the upper half of the request, so a filter must too. */
    if (IS("tiocsti-high-bits")) return syscall(SYS_ioctl, 0, TIOCSTI | 1UL << 32, &key);
    if (IS("tioclinux")) return syscall(SYS_ioctl, 0, TIOCLINUX, &key);
    if (IS("io_uring")) return syscall(SYS_io_uring_setup, 1, &(struct io_uring_params){0});
    if (IS("keyctl")) return syscall(SYS_keyctl, KEYCTL_GET_KEYRING_ID, KEY_SPEC_THREAD_KEYRING, 1);
    if (IS("userfaultfd")) return syscall(SYS_userfaultfd, 1 /* UFFD_USER_MODE_ONLY */);
    if (IS("unshare")) return unshare(CLONE_NEWUSER);
    if (IS("clone")) return leave_if_child(syscall(SYS_clone, CLONE_NEWUSER | SIGCHLD, 0, 0, 0, 0));
    if (IS("clone3")) {
        struct clone_args args = {.flags = CLONE_NEWUSER, .exit_signal = SIGCHLD};
        return leave_if_child(syscall(SYS_clone3, &args, sizeof args));
    }
    if (IS("mount")) return unshare(CLONE_NEWUSER | CLONE_NEWNS) ?: mount("none", "/tmp", "tmpfs", 0, NULL);
#ifdef __x86_64__
    if (IS("x32")) return syscall(__X32_SYSCALL_BIT | SYS_getpid);
    if (IS("i386")) {
        int result;
        __asm__ volatile("int $0x80" : "=a"(result) : "a"(20 /* getpid */) : "memory", "r8", "r9", "r10", "r11");
        errno = -result;
        return result;
    }
#endif
    fprintf(stderr, "no such call: %s\n", name);
    exit(2);
}

int main(int argc, char **argv) {
    if (argc != 2) return 2;
    if (fork() == 0) return puts(call(argv[1]) < 0 ? strerrorname_np(errno) : "ok") < 0;
    int status;
    wait(&status);
    if (WIFEXITED(status)) return WEXITSTATUS(status);
    printf("SIG%s\n", sigabbrev_np(WTERMSIG(status)));
}
