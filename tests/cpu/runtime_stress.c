/* Calls the kernels of runtime_kernels.c from several threads of a C program, with failures, naps and forks.
 * Usage: runtime_stress ROUNDS. Set NO_FORK under QEMU, which cannot start threads in the child of a threaded fork. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "htp_runtime.h"

#define CHECK(condition) \
    if (!(condition)) fprintf(stderr, "line %d: %s\n", __LINE__, #condition), _exit(1)

htp_entry visit, visit_nested, identify, dawdle;
static int rounds;

static void one_round(unsigned *seed) {
    int64_t out[600] = {0}, rows = 1 + rand_r(seed) % 6, columns = 1 + rand_r(seed) % 100, count = rows * columns;
    int64_t bad = rand_r(seed) % 4 ? -1 : rand_r(seed) % count;
    htp_status status;
    int32_t outcome = rand_r(seed) % 2
                          ? visit((int64_t[]){(int64_t)out, count, 1 << (14 + rand_r(seed) % 16), bad}, &status)
                          : visit_nested((int64_t[]){(int64_t)out, rows, columns, bad}, &status);
    CHECK(outcome == (bad < 0 ? HTP_OK : HTP_CHECK_FAILED));
    CHECK(bad < 0 || (status.site == 7 && status.c == -5));
    for (int i = 0; i < 600; i++) CHECK(bad < 0 ? out[i] == (i < count) : out[i] <= (i < count && i != bad));
}

static void *caller(void *number) {
    unsigned seed = (unsigned)(intptr_t)number;
    for (int round = 0; round < rounds; round++) {
        one_round(&seed);
        if (rand_r(&seed) % 64 == 0) usleep(rand_r(&seed) % 400); /* about when workers fall asleep */
    }
    return NULL;
}

static void check_all_threads_work(void) {
    int64_t threads = htp_v1_threads(), *out = calloc(threads, sizeof *out);
    htp_status status;
    CHECK(identify((int64_t[]){(int64_t)out, threads, threads}, &status) == HTP_OK);
    free(out);
}

static int32_t interrupt(htp_status *status) { return status->a = 42; }

int main(int argc, char **argv) {
    rounds = atoi(argv[1]);
    pthread_t callers[3];
    for (intptr_t i = 0; i < 3; i++) CHECK(pthread_create(&callers[i], NULL, caller, (void *)i) == 0);
    for (int i = 0; i < 10 && !getenv("NO_FORK"); i++) {
        int result;
        if (fork() == 0) check_all_threads_work(), _exit(0);
        CHECK(wait(&result) > 0 && result == 0);
    }
    for (int i = 0; i < 3; i++) pthread_join(callers[i], NULL);
    caller((void *)3);
    check_all_threads_work();

    int64_t chunks = 0;
    htp_status status;
    htp_v1_set_hooks(interrupt, NULL);
    CHECK(dawdle((int64_t[]){(int64_t)&chunks}, &status) == HTP_INTERRUPTED && status.a == 42);
    printf("ok on %d threads\n", (int)htp_v1_threads());
    return 0;
}
