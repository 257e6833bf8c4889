; What is particular to macOS.

@SIGBUS = private constant i32 10
@SIG_SETMASK = private constant i32 3
@once = internal global { i64, i64 } { i64 u0x30B1BCBA, i64 0 }  ; PTHREAD_ONCE_INIT

declare ptr @pthread_getspecific(i64)
declare i32 @pthread_setspecific(i64, ptr)
declare i64 @sysconf(i32)

define internal ptr @thread_worker() alwaysinline nounwind {
  %key = load i64, ptr @worker_key
  %worker = call ptr @pthread_getspecific(i64 %key)
  ret ptr %worker
}

define internal i32 @set_thread_worker(ptr %worker) alwaysinline nounwind {
  %key = load i64, ptr @worker_key
  %error = call i32 @pthread_setspecific(i64 %key, ptr %worker)
  ret i32 %error
}

define internal i64 @precise_time() alwaysinline nounwind {
  %now = call i64 @read_clock(i32 8)  ; CLOCK_UPTIME_RAW
  ret i64 %now
}

; The approximate clocks advance only at context switches, which a busy thread may not see for long.
define internal i64 @coarse_time() alwaysinline nounwind {
  %now = call i64 @precise_time()
  ret i64 %now
}

define internal i64 @count_cpus() nounwind {
  %count = call i64 @sysconf(i32 58)  ; _SC_NPROCESSORS_ONLN
  %at_least_one = call i64 @llvm.smax.i64(i64 %count, i64 1)
  ret i64 %at_least_one
}

; macOS has no affinity masks.
define internal void @publish_affinity() alwaysinline nounwind {
  ret void
}

define internal void @follow_affinity(ptr %seen) alwaysinline nounwind {
  ret void
}
