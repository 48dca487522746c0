/* host KIND COMMAND...: runs the command as it would run on a host that withholds something.
 *
 *   no-landlock   the kernel was built without Landlock
 *   landlock-off  it was built with it, but not booted with it
 *   no-userns     a container's filter refuses new user namespaces
 *   no-caps       a user namespace can be made but gives no capabilities, as under AppArmor
 *   container     a container's default filter: no namespaces, mounts, pidfd_getfd or kcmp
 *   landlock=N    the kernel says that its Landlock has version N
 *   listener      a parent holds the one seccomp listener that a process may have
 */
#include <err.h>
#include <errno.h>
#include <linux/filter.h>
#include <linux/ptrace.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <stddef.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define IS(text) (strcmp(argv[1], text) == 0)
#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))

/* Answers `call` with `action`; if `bits` is not 0, only when its first argument has one of them. */
static void filter(int call, unsigned bits, unsigned action, unsigned flags) {
    struct sock_filter code[] = {
        LOAD(nr),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 3),
        LOAD(args[0]),
        BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, bits, 0, bits ? 1 : 0),
        BPF_STMT(BPF_RET | BPF_K, action),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = {sizeof code / sizeof *code, code};
    if (syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &program) < 0) err(99, "seccomp");
}

static void refuse(int call, unsigned bits, int error) {
    filter(call, bits, SECCOMP_RET_ERRNO | error, 0);
}

/* Returns in a child, for which the call that asks for Landlock's version gives `version`. */
static void pretend(int version) {
    enum { SET_SYSCALL_INFO = 0x4212 };
    int status, first = fork();
    if (first == 0) {
        if (syscall(SYS_ptrace, PTRACE_TRACEME, 0, 0, 0) < 0 || raise(SIGSTOP) != 0) err(99, "ptrace");
        return filter(SYS_landlock_create_ruleset, 0, SECCOMP_RET_TRACE, 0);
    }
    long options = PTRACE_O_TRACESECCOMP | PTRACE_O_TRACESYSGOOD | PTRACE_O_TRACEEXEC | PTRACE_O_TRACEFORK |
                   PTRACE_O_TRACEVFORK | PTRACE_O_TRACECLONE | PTRACE_O_EXITKILL;
    for (int pid; (pid = waitpid(-1, &status, __WALL)) > 0;) {
        if (pid == first && !WIFSTOPPED(status)) exit(WIFEXITED(status) ? WEXITSTATUS(status) : 99);
        struct ptrace_syscall_info call = {0};
        syscall(SYS_ptrace, PTRACE_SETOPTIONS, pid, 0, options);
        syscall(SYS_ptrace, PTRACE_GET_SYSCALL_INFO, pid, sizeof call, &call);
        if (call.op == PTRACE_SYSCALL_INFO_EXIT) {
            call.exit.rval = version;
            if (syscall(SYS_ptrace, SET_SYSCALL_INFO, pid, sizeof call, &call) < 0) err(99, "set the result");
        }
        int asks = call.op == PTRACE_SYSCALL_INFO_SECCOMP && call.seccomp.args[2] == 1, signal = WSTOPSIG(status);
        long passed = (signal & 0x7f) == SIGTRAP || signal == SIGSTOP ? 0 : signal;
        syscall(SYS_ptrace, asks ? PTRACE_SYSCALL : PTRACE_CONT, pid, 0, passed);
    }
    exit(99);
}

int main(int argc, char **argv) {
    if (argc < 3 || prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0) return 99;
    if (IS("no-landlock")) {
        refuse(SYS_landlock_create_ruleset, 0, ENOSYS);
    } else if (IS("landlock-off")) {
        refuse(SYS_landlock_create_ruleset, 0, EOPNOTSUPP);
    } else if (IS("no-userns")) {
        refuse(SYS_clone3, 0, ENOSYS);
        refuse(SYS_clone, CLONE_NEWUSER, EPERM);
        refuse(SYS_unshare, CLONE_NEWUSER, EPERM);
    } else if (IS("container")) {
        int calls[] = {SYS_unshare, SYS_setns, SYS_mount, SYS_fsopen, SYS_open_tree, SYS_pidfd_getfd, SYS_kcmp};
        for (size_t i = 0; i < sizeof calls / sizeof *calls; i++) refuse(calls[i], 0, EPERM);
        refuse(SYS_clone3, 0, ENOSYS);
        refuse(SYS_clone, 0x7e020000 /* every CLONE_NEW* */, EPERM);
    } else if (strncmp(argv[1], "landlock=", 9) == 0) {
        pretend(atoi(argv[1] + 9));
    } else if (IS("no-caps")) {
        int calls[] = {SYS_mount, SYS_fsopen, SYS_open_tree, SYS_move_mount, SYS_mount_setattr, SYS_pivot_root, SYS_sethostname};
        for (size_t i = 0; i < sizeof calls / sizeof *calls; i++) refuse(calls[i], 0, EPERM);
    } else if (IS("listener")) {
        filter(SYS_acct, 0, SECCOMP_RET_USER_NOTIF, SECCOMP_FILTER_FLAG_NEW_LISTENER);
        int status;
        if (fork() != 0) return wait(&status) > 0 && WIFEXITED(status) ? WEXITSTATUS(status) : 99;
    } else {
        errx(99, "no such host: %s", argv[1]);
    }
    execvp(argv[2], argv + 2);
    err(99, "%s", argv[2]);
}
