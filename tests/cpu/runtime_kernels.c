/* Small kernels that use the runtime as generated code does. test_runtime.py calls them. */
#include <pthread.h>
#include <string.h>
#include <time.h>

#include "htp_runtime.h"

#define HEAVY ((int64_t)1 << 40)
#define ARRAY(word) ((int64_t *)(word))
#define ADD(place, amount) __atomic_fetch_add(place, amount, __ATOMIC_SEQ_CST)
#define READ(place) __atomic_load_n(place, __ATOMIC_SEQ_CST)
#define TASK(name) static void name(htp_worker *worker, const int64_t *args, int64_t first, int64_t stop)
#define KERNEL(name)                                                                                        \
    static void name##_body(htp_worker *, const int64_t *);                                                 \
    int32_t name(const int64_t *args, htp_status *status) { return htp_v1_run(name##_body, args, status); } \
    static void name##_body(htp_worker *worker, const int64_t *args)

static void nap(long microseconds) { nanosleep(&(struct timespec){0, microseconds * 1000}, NULL); }

/* Waits until `count` threads have arrived, which they can only do if the loop really is parallel. */
static void meet(htp_worker *worker, int64_t *arrived, int64_t count) {
    ADD(arrived, 1);
    for (int tries = 0; READ(arrived) < count; tries++) {
        if (tries == 50000) htp_v1_fail(worker, -1, READ(arrived), count, 0);
        nap(100);
    }
}

/* (out, count, work, bad): adds 1 to each of out[:count], but fails at index bad. */
TASK(visit_task) {
    for (int64_t i = first; i < stop; i++) {
        if (i == args[3]) htp_v1_fail(worker, 7, i, args[1], -5);
        ARRAY(args[0])[i] += 1;
    }
}
KERNEL(visit) { htp_v1_parallel(worker, visit_task, args, args[1], args[2]); }

/* (out, rows, columns, bad): the same over a matrix, as two nested loops. */
TASK(visit_rows) {
    for (int64_t row = first; row < stop; row++) {
        int64_t env[] = {args[0] + 8 * row * args[2], args[2], 0, args[3] - row * args[2]};
        htp_v1_parallel(worker, visit_task, env, args[2], 1 << 20);
    }
}
KERNEL(visit_nested) { htp_v1_parallel(worker, visit_rows, args, args[1], HEAVY); }

/* (out, count, meeting): the thread that ran each iteration, once `meeting` iterations run at once. */
TASK(identify_task) {
    for (int64_t i = first; i < stop; i++) {
        meet(worker, ARRAY(args[3]), args[2]);
        ARRAY(args[0])[i] = (int64_t)pthread_self();
    }
}
KERNEL(identify) {
    int64_t arrived = 0, env[] = {args[0], args[1], args[2], (int64_t)&arrived};
    htp_v1_parallel(worker, identify_task, env, args[1], HEAVY);
}
TASK(identify_once) { identify_body(worker, args); }
KERNEL(identify_inside_single) { htp_v1_parallel(worker, identify_once, args, 1, HEAVY); }

/* (counters, count, failing): one iteration fails while the others are busy; they count themselves out, then poll. */
TASK(straggle_task) {
    meet(worker, &ARRAY(args[0])[0], args[1]);
    if (first == args[2]) htp_v1_fail(worker, 3, first, 0, 0);
    nap(20000);
    ADD(&ARRAY(args[0])[1], 1);
    for (;;) htp_v1_poll(worker);
}
KERNEL(straggle) { htp_v1_parallel(worker, straggle_task, args, args[1], HEAVY); }

/* (flags, count, skip): sets flags[0] and polls until flags[1] is set. Iteration `skip` returns at once. */
TASK(wait_task) {
    meet(worker, &ARRAY(args[0])[2], args[1]);
    if (first == args[2]) return;
    ADD(&ARRAY(args[0])[0], 1);
    while (!READ(&ARRAY(args[0])[1])) {
        htp_v1_poll(worker);
        nap(100);
    }
}
KERNEL(wait_for_flag) { htp_v1_parallel(worker, wait_task, args, args[1], HEAVY); }

/* (flags): never polls and never ends, so only the polls between chunks can stop it. */
TASK(dawdle_task) {
    ADD(&ARRAY(args[0])[0], 1);
    nap(1000);
}
KERNEL(dawdle) { htp_v1_parallel(worker, dawdle_task, args, (int64_t)1 << 60, INT64_MAX); }

/* (out, count, slot, bytes, slot, bytes, ...): the address of each block, after filling it. */
KERNEL(allocate) {
    for (int64_t i = 0; i < args[1]; i++) {
        void *block = htp_v1_scratch(worker, args[2 + 2 * i], args[3 + 2 * i]);
        ARRAY(args[0])[i] = (int64_t)memset(block, 1, args[3 + 2 * i]);
    }
}

/* (out, count, bytes): the address of slot 0 on each of `count` threads. */
TASK(allocate_task) {
    meet(worker, ARRAY(args[3]), args[1]);
    ARRAY(args[0])[first] = (int64_t)memset(htp_v1_scratch(worker, 0, args[2]), 1, args[2]);
}
KERNEL(allocate_everywhere) {
    int64_t arrived = 0, env[] = {args[0], args[1], args[2], (int64_t)&arrived};
    htp_v1_parallel(worker, allocate_task, env, args[1], HEAVY);
}

/* (count): tells the host (i, i * i) for each iteration, and fails if its scratch changed meanwhile. */
TASK(tell_task) {
    for (int64_t i = first; i < stop; i++) {
        int64_t *words = htp_v1_scratch(worker, 0, 16);
        words[0] = i;
        words[1] = i * i;
        htp_v1_host(worker, 9, words);
        if (words[0] != i) htp_v1_fail(worker, 10, i, words[0], 0);
    }
}
KERNEL(tell) { htp_v1_parallel(worker, tell_task, args, args[0], HEAVY); }

/* (out, count): on each of `count` threads, the bits of a subnormal product and of a rounded sum. */
TASK(round_task) {
    meet(worker, ARRAY(args[2]), args[1]);
    volatile double tiny = 0x1p-1070, one = 1, little = 0x1p-60;
    double results[] = {tiny * 2, one + little};
    memcpy(&ARRAY(args[0])[2 * first], results, sizeof results);
}
KERNEL(round_everywhere) {
    int64_t arrived = 0, env[] = {args[0], args[1], (int64_t)&arrived};
    htp_v1_parallel(worker, round_task, env, args[1], HEAVY);
}
