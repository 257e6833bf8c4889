; What is particular to Linux.

%CpuSet = type [64 x i64]  ; 4096 CPUs

@SIGBUS = private constant i32 7
@SIG_SETMASK = private constant i32 2
@once = internal global i32 0  ; PTHREAD_ONCE_INIT
@last_affinity = internal global %CpuSet zeroinitializer  ; only the pool's owner touches it
@affinity_version = internal global i64 0, align 128

declare ptr @pthread_getspecific(i32)
declare i32 @pthread_setspecific(i32, ptr)
declare i32 @getpid()
declare i32 @sched_getaffinity(i32, i64, ptr)
declare i32 @sched_setaffinity(i32, i64, ptr)
declare i32 @memcmp(ptr, ptr, i64)
declare i32 @__sched_cpucount(i64, ptr)  ; what CPU_COUNT expands to

define internal ptr @thread_worker() alwaysinline nounwind {
  %key = load i32, ptr @worker_key
  %worker = call ptr @pthread_getspecific(i32 %key)
  ret ptr %worker
}

define internal i32 @set_thread_worker(ptr %worker) alwaysinline nounwind {
  %key = load i32, ptr @worker_key
  %error = call i32 @pthread_setspecific(i32 %key, ptr %worker)
  ret i32 %error
}

define internal i64 @precise_time() alwaysinline nounwind {
  %now = call i64 @read_clock(i32 1)  ; CLOCK_MONOTONIC
  ret i64 %now
}

define internal i64 @coarse_time() alwaysinline nounwind {
  %now = call i64 @read_clock(i32 6)  ; CLOCK_MONOTONIC_COARSE
  ret i64 %now
}

; The mask of the process, which is that of its first thread, whichever thread asks. Empty if it cannot be read.
define internal void @read_affinity(ptr %mask) nounwind {
  call void @llvm.memset.p0.i64(ptr %mask, i8 0, i64 512, i1 false)
  %process = call i32 @getpid()
  call i32 @sched_getaffinity(i32 %process, i64 512, ptr %mask)
  ret void
}

define internal i64 @count_cpus() nounwind {
  %mask = alloca %CpuSet
  call void @read_affinity(ptr %mask)
  %narrow = call i32 @__sched_cpucount(i64 512, ptr %mask)
  %count = zext i32 %narrow to i64
  %at_least_one = call i64 @llvm.umax.i64(i64 %count, i64 1)
  ret i64 %at_least_one
}

; Tells the workers if the process's mask has changed.
define internal void @publish_affinity() alwaysinline nounwind {
  %mask = alloca %CpuSet
  call void @read_affinity(ptr %mask)
  %difference = call i32 @memcmp(ptr %mask, ptr @last_affinity, i64 512)
  %same = icmp eq i32 %difference, 0
  br i1 %same, label %done, label %changed
changed:
  call void @llvm.memcpy.p0.p0.i64(ptr @last_affinity, ptr %mask, i64 512, i1 false)
  atomicrmw add ptr @affinity_version, i64 1 monotonic
  br label %done
done:
  ret void
}

; Moves this worker to the process's mask, if that has changed since the version in `seen`.
define internal void @follow_affinity(ptr %seen) nounwind {
  %mask = alloca %CpuSet
  %version = load atomic i64, ptr @affinity_version monotonic, align 8
  %last = load i64, ptr %seen
  %same = icmp eq i64 %version, %last
  br i1 %same, label %done, label %move
move:
  store i64 %version, ptr %seen
  call void @read_affinity(ptr %mask)
  call i32 @sched_setaffinity(i32 0, i64 512, ptr %mask)
  br label %done
done:
  ret void
}
