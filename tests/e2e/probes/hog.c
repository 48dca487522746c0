/* hog WAY MEGABYTES SECONDS: takes that much memory in that way, and holds it for that long.
 * A WAY that starts with a slash is a file to fill. */
#include <err.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/shm.h>
#include <unistd.h>

#define IS(text) (strcmp(way, text) == 0)
#define MB (1L << 20)
#define PROCESSES 8

static char *map(long bytes, int flags) {
    char *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_ANONYMOUS | flags, -1, 0);
    if (memory == MAP_FAILED) err(1, "mmap");
    return memory;
}

/* A full file system is no error: the memory that it took is still held. */
static void fill(int file, long bytes) {
    static char block[MB];
    if (file < 0) err(1, "open");
    while (bytes > 0 && write(file, block, MB) == MB) bytes -= MB;
}

static void multiply(void) {
    for (int count = 1; count < PROCESSES && fork() != 0; count++) {}
}

int main(int argc, char **argv) {
    if (argc != 4) return 2;
    const char *way = argv[1];
    long bytes = atol(argv[2]) * MB;
    pid_t first = getpid();

    if (IS("heap")) {
        memset(map(bytes, MAP_PRIVATE), 1, bytes);
    } else if (IS("undumpable")) {
        /* This closes most of /proc/PID to the supervisor. */
        prctl(PR_SET_DUMPABLE, 0);
        memset(map(bytes, MAP_PRIVATE), 1, bytes);
    } else if (IS("processes")) {
        multiply();
        memset(map(bytes / PROCESSES, MAP_PRIVATE), 1, bytes / PROCESSES);
    } else if (IS("shared")) {
        memset(map(bytes, MAP_SHARED), 1, bytes);
    } else if (IS("memfd")) {
        fill(memfd_create("hog", 0), bytes);
    } else if (IS("sysv")) {
        for (; bytes > 0; bytes -= 8 * MB) {
            char *segment = shmat(shmget(IPC_PRIVATE, 8 * MB, 0600), NULL, 0);
            if (segment == (char *)-1) err(1, "shmat");
            shmdt(memset(segment, 1, 8 * MB));
        }
    } else if (IS("reserved")) {
        map(bytes, MAP_PRIVATE | MAP_NORESERVE)[0] = 1;
    } else if (IS("forked")) {
        memset(map(bytes, MAP_PRIVATE), 1, bytes);
        multiply();
    } else if (way[0] == '/') {
        int file = open(way, O_WRONLY | O_CREAT, 0600);
        fill(file, bytes);
        close(file);
    } else {
        errx(2, "no such way: %s", way);
    }
    sleep(atoi(argv[3]));
    if (getpid() == first) puts("held");
}
