// The least that any tracer built on seccomp's notifications must do: it stops each `openat` of a program, reads the
// path, and lets the call go on. It looks nothing up and writes nothing.
//
//   least_tracer PROGRAM [ARGUMENT...]

#define _GNU_SOURCE
#include <err.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <stddef.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

// From Linux 6.6: caller and tracer hand one core back and forth.
#define SET_FLAGS SECCOMP_IOW(4, __u64)
#define SYNC_WAKE_UP 1

static void *serve(void *argument) {
    int listener = *(int *)argument;
    for (;;) {
        struct seccomp_notif call = {0};
        if (ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &call) != 0) continue;
        char path[256];
        struct iovec ours = {path, sizeof path}, theirs = {(void *)call.data.args[1], sizeof path};
        if (process_vm_readv(call.pid, &ours, 1, &theirs, 1, 0) < 0) err(1, "cannot read a path");
        struct seccomp_notif_resp answer = {.id = call.id, .flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE};
        ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &answer);
    }
}

int main(int count, char **words) {
    struct sock_filter code[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_openat, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_USER_NOTIF),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog filter = {sizeof code / sizeof *code, code};
    if (count < 2) errx(2, "name a program");
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    // This process is under the filter too, and opens nothing more.
    int listener = syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER, &filter);
    if (listener < 0) err(1, "cannot install the filter");
    ioctl(listener, SET_FLAGS, SYNC_WAKE_UP);
    pid_t program = fork();
    if (program == 0) {
        execvp(words[1], words + 1);
        err(127, "%s", words[1]);
    }
    pthread_t server;
    int status;
    if (program < 0 || pthread_create(&server, NULL, serve, &listener) != 0 || waitpid(program, &status, 0) < 0)
        err(1, "cannot run the program");
    return status != 0;
}
