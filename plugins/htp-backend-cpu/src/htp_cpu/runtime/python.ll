; The two hooks for a Python host, which htp_cpu.native installs. They reach Python only through the table below,
; so a C program links without it.
;
; They are native because a ctypes callback cannot pass an exception on, and Ctrl-C raises one on entry to any
; Python function. An exception is parked in the call's status as (a, b, c) = (type, value, traceback).

%Python = type {
  ptr,  ; 0 PyGILState_Ensure
  ptr,  ; 1 PyGILState_Release
  ptr,  ; 2 PyErr_CheckSignals
  ptr,  ; 3 PyErr_Fetch
  ptr,  ; 4 PyErr_Clear
  ptr,  ; 5 PyObject_CallFunction
  ptr,  ; 6 Py_DecRef
  ptr,  ; 7 the Python function that receives htp_v1_host
  ptr   ; 8 the pthread_t of Python's main thread
}
@htp_v1_python = weak global %Python zeroinitializer
@three_integers = private constant [4 x i8] c"LLL\00"

define internal ptr @python_field(i64 %index) alwaysinline nounwind {
  %field.at = getelementptr ptr, ptr @htp_v1_python, i64 %index
  %field = load ptr, ptr %field.at
  ret ptr %field
}

; Keeps the call's first exception. The GIL guards status.
define internal void @park_exception(ptr %status) nounwind {
  %type.at = getelementptr i64, ptr %status, i64 1
  %value.at = getelementptr i64, ptr %status, i64 2
  %traceback.at = getelementptr i64, ptr %status, i64 3
  %parked = load i64, ptr %type.at
  %is_first = icmp eq i64 %parked, 0
  br i1 %is_first, label %keep, label %drop
keep:
  %fetch = call ptr @python_field(i64 3)
  call void %fetch(ptr %type.at, ptr %value.at, ptr %traceback.at)
  ret void
drop:
  %clear = call ptr @python_field(i64 4)
  call void %clear()
  ret void
}

define weak i32 @htp_v1_python_interrupt(ptr %status) nounwind {
  ; Only the main thread runs signal handlers, so no other need wait for the GIL.
  %main_thread = call ptr @python_field(i64 8)
  %this_thread = call ptr @pthread_self()
  %is_main = icmp eq ptr %this_thread, %main_thread
  br i1 %is_main, label %check, label %go_on
check:
  %take_gil = call ptr @python_field(i64 0)
  %release_gil = call ptr @python_field(i64 1)
  %check_signals = call ptr @python_field(i64 2)
  %gil = call i32 %take_gil()
  %answer = call i32 %check_signals()
  %raised = icmp ne i32 %answer, 0
  br i1 %raised, label %park, label %done
park:
  call void @park_exception(ptr %status)
  br label %done
done:
  call void %release_gil(i32 %gil)
  ret i32 %answer
go_on:
  ret i32 0
}

define weak i32 @htp_v1_python_host(ptr %status, i64 %site, ptr %words) nounwind {
  %take_gil = call ptr @python_field(i64 0)
  %release_gil = call ptr @python_field(i64 1)
  %call_function = call ptr @python_field(i64 5)
  %receiver = call ptr @python_field(i64 7)
  %gil = call i32 %take_gil()
  %result = call ptr (ptr, ptr, ...) %call_function(ptr %receiver, ptr @three_integers, ptr %status, i64 %site, ptr %words)
  %raised = icmp eq ptr %result, null
  br i1 %raised, label %park, label %discard
park:
  call void @park_exception(ptr %status)
  br label %done
discard:
  %release = call ptr @python_field(i64 6)
  call void %release(ptr %result)
  br label %done
done:
  call void %release_gil(i32 %gil)
  %answer = zext i1 %raised to i32
  ret i32 %answer
}
