// The least that any box built on Landlock and seccomp must do: one rule for the current folder, one for reading the
// rest, and a filter that allows every call.
//
//   least_box PROGRAM [ARGUMENT...]

#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/landlock.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

static void allow(int rules, const char *path, __u64 rights) {
    struct landlock_path_beneath_attr rule = {rights, open(path, O_PATH | O_CLOEXEC)};
    if (syscall(SYS_landlock_add_rule, rules, LANDLOCK_RULE_PATH_BENEATH, &rule, 0) != 0) err(1, "%s", path);
}

int main(int count, char **words) {
    const __u64 reading = LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_READ_DIR;
    struct landlock_ruleset_attr handled = {.handled_access_fs = reading | LANDLOCK_ACCESS_FS_WRITE_FILE};
    struct sock_filter code[] = {BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
    struct sock_fprog filter = {1, code};
    if (count < 2) errx(2, "name a program");
    int rules = syscall(SYS_landlock_create_ruleset, &handled, sizeof handled, 0);
    allow(rules, "/", reading);
    allow(rules, ".", handled.handled_access_fs);
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    if (syscall(SYS_landlock_restrict_self, rules, 0) != 0) err(1, "cannot apply the rules");
    if (syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &filter) != 0) err(1, "cannot install the filter");
    execvp(words[1], words + 1);
    err(127, "%s", words[1]);
}
