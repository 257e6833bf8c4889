; Types and libc declarations for the whole runtime. htp_runtime.h documents the public functions.
;
; The .ll files are joined into one module: the portable ones, one for the system and one for the architecture.
; A name that ends in `.at` is the address of a field. Times are nanoseconds.

; Opaque libc types, each at least as large as on any supported system.
%JumpBuffer = type [64 x i64]
%Mutex = type [8 x i64]
%Condition = type [8 x i64]
%ThreadAttributes = type [16 x i64]
%SignalSet = type [16 x i64]
%Timespec = type { i64, i64 }

; One call of a kernel. It lives on the calling thread's stack, padded because every worker polls it.
%Call = type {
  i32,        ; 0 outcome: what htp_v1_run will return; anything but 0 makes the workers leave
  ptr,        ; 1 status: the caller's htp_status
  [4 x i64],  ; 2 failure: the first failure, copied to status once the workers have left
  [80 x i8]
}

; One thread's state, htp_worker in C. Only that thread touches it.
%Worker = type {
  ptr,  ; 0 call: the %Call that it serves, or null
  ptr,  ; 1 landing: the jmp_buf to unwind to
  i64,  ; 2 next_check: when to ask the interrupt hook; 0 before the call's first poll, -1 for never
  ptr,  ; 3 slots: an array of %Slot
  i64,  ; 4 slot_count
  i64,  ; 5 held: bytes of scratch
  i64,  ; 6 free_polls: how many more polls may skip the clock
  i64   ; 7 last_look: what the clock said when a poll last read it
}

; One block of scratch.
%Slot = type {
  ptr,  ; 0 data
  i64,  ; 1 capacity
  ptr,  ; 2 allocation: what malloc returned
  i64   ; padding to a power of two
}

; The loop that the pool is running. Its owner writes it before offering any seat, and nobody does after.
%Loop = type {
  ptr,  ; 0 task
  ptr,  ; 1 env
  ptr,  ; 2 call
  i64,  ; 3 team: the number of seats that have a range
  i64,  ; 4 smallest chunk
  i64,  ; 5 largest chunk
  [80 x i8]
}

; One thread's place in the pool. 256 bytes, so that no two share a cache line.
%Seat = type {
  i32,         ; 0 state
  i32,         ; 1 asleep: set while its thread is, or is about to be, waiting on the condition
  i64,         ; 2 next: the first unclaimed iteration of its range
  i64,         ; 3 stop: the end of its range
  [104 x i8],
  %Mutex,      ; 5
  %Condition   ; 6
}

declare i32 @_setjmp(ptr) returns_twice
declare void @_longjmp(ptr, i32) noreturn
declare ptr @malloc(i64)
declare ptr @calloc(i64, i64)
declare void @free(ptr)
declare ptr @getenv(ptr)
declare i64 @strtol(ptr, ptr, i32)
declare i32 @clock_gettime(i32, ptr)
declare i32 @sched_yield()
declare i32 @sigfillset(ptr)
declare i32 @sigdelset(ptr, i32)
declare i32 @pthread_once(ptr, ptr)
declare i32 @pthread_atfork(ptr, ptr, ptr)
declare i32 @pthread_key_create(ptr, ptr)
declare i32 @pthread_sigmask(i32, ptr, ptr)
declare i32 @pthread_attr_init(ptr)
declare i32 @pthread_attr_setstacksize(ptr, i64)
declare i32 @pthread_attr_destroy(ptr)
declare i32 @pthread_create(ptr, ptr, ptr, ptr)
declare i32 @pthread_detach(ptr)
declare ptr @pthread_self()
declare i32 @pthread_mutex_init(ptr, ptr)
declare i32 @pthread_mutex_lock(ptr)
declare i32 @pthread_mutex_unlock(ptr)
declare i32 @pthread_cond_init(ptr, ptr)
declare i32 @pthread_cond_wait(ptr, ptr)
declare i32 @pthread_cond_timedwait(ptr, ptr, ptr)
declare i32 @pthread_cond_signal(ptr)

define internal i64 @read_clock(i32 %clock) alwaysinline nounwind {
  %time = alloca %Timespec
  call i32 @clock_gettime(i32 %clock, ptr %time)
  %seconds = load i64, ptr %time
  %fraction.at = getelementptr %Timespec, ptr %time, i32 0, i32 1
  %fraction = load i64, ptr %fraction.at
  %whole = mul i64 %seconds, 1000000000
  %now = add i64 %whole, %fraction
  ret i64 %now
}
