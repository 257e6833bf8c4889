; A Python function that calls a kernel on row-major NumPy arrays, and hands any other call to one that takes them all.
;
; It only ever declines, so every error has one author. htp_cpu.shortcut fills in the table below, and writes the plan:
;   a %Plan, then a %Value for each parameter and for the result, each followed by its axes.
; An axis is its length, or the complement of a dim's number.

%Interpreter = type {
  ptr,  ; 0 PyTuple_GetItem
  ptr,  ; 1 PyBytes_AsString
  ptr,  ; 2 PyObject_Vectorcall
  ptr,  ; 3 PyEval_SaveThread
  ptr,  ; 4 PyEval_RestoreThread
  ptr,  ; 5 PyFloat_AsDouble
  ptr,  ; 6 PyLong_AsLongLongAndOverflow
  ptr,  ; 7 Py_IncRef
  ptr,  ; 8 PyArray_NewFromDescr
  ptr,  ; 9 PyArray_SetBaseObject
  ptr,  ; 10 the dtype of bytes
  ptr   ; 11 None
}
%Plan = type {
  ptr,  ; 0 the kernel's entry
  ptr,  ; 1 the Python function that takes any call
  ptr,  ; 2 the Python function that raises the error for an outcome and a status
  i64,  ; 3 the number of dims
  i64,  ; 4 the number of parameters
  i64   ; 5 whether there is a result
}
%Value = type {
  ptr,  ; 0 its Python type
  ptr,  ; 1 its dtype
  i64,  ; 2 its rank; -1 for a float, and -2 for an int
  i64,  ; 3 the bytes of an element
  i64   ; 4 the flags that it must have
}
; NumPy's PyArrayObject: references, type, data, rank, lengths, strides, base, dtype, flags.
%Array = type { i64, ptr, ptr, i32, ptr, ptr, ptr, ptr, i32 }
%Extent = type { i64, i64, i1 }  ; where an argument starts and stops, and whether it is written

@htp_v1_interpreter = weak global %Interpreter zeroinitializer
@shortcut_name = private constant [5 x i8] c"call\00"
@five_integers = private constant [6 x i8] c"LLLLL\00"
; A PyMethodDef, with METH_FASTCALL | METH_KEYWORDS.
@htp_v1_shortcut = weak global { ptr, ptr, i32, ptr } { ptr @shortcut_name, ptr @shortcut, i32 130, ptr null }

define internal ptr @interpreter_field(i64 %index) alwaysinline nounwind {
  %field.at = getelementptr ptr, ptr @htp_v1_interpreter, i64 %index
  %field = load ptr, ptr %field.at
  ret ptr %field
}

define internal i64 @word_at(ptr %words, i64 %index) alwaysinline nounwind {
  %word.at = getelementptr i64, ptr %words, i64 %index
  %word = load i64, ptr %word.at
  ret i64 %word
}

define internal ptr @pointer_at(ptr %words, i64 %index) alwaysinline nounwind {
  %pointer.at = getelementptr ptr, ptr %words, i64 %index
  %pointer = load ptr, ptr %pointer.at
  ret ptr %pointer
}

; Writes a row-major tensor's strides, and gives its bytes; or 0 if it is empty, or so large that no shortcut matters.
define internal i64 @write_strides(ptr %value, ptr %lengths, ptr %strides) nounwind {
entry:
  %rank = call i64 @word_at(ptr %value, i64 2)
  br label %test
test:
  %left = phi i64 [ %rank, %entry ], [ %axis, %step ]
  %count = phi i64 [ 1, %entry ], [ %product, %step ]
  %is_done = icmp eq i64 %left, 0
  br i1 %is_done, label %done, label %step
step:
  %axis = sub i64 %left, 1
  %length = call i64 @word_at(ptr %lengths, i64 %axis)
  %is_long = icmp ugt i64 %length, 1
  %stride = select i1 %is_long, i64 %count, i64 1
  %stride.at = getelementptr i64, ptr %strides, i64 %axis
  store i64 %stride, ptr %stride.at
  %product = mul i64 %count, %length
  %larger = or i64 %product, %length
  %is_small = icmp ult i64 %larger, 2147483648
  br i1 %is_small, label %test, label %large
large:
  ret i64 0
done:
  %element = call i64 @word_at(ptr %value, i64 3)
  %bytes = mul i64 %count, %element
  ret i64 %bytes
}

; Whether the lengths agree with the axes. A dim that is still 0 takes its length.
define internal i1 @bind_dims(ptr %value, ptr %lengths, ptr %dims) nounwind {
entry:
  %rank = call i64 @word_at(ptr %value, i64 2)
  %axes = getelementptr %Value, ptr %value, i64 1
  br label %test
test:
  %axis = phi i64 [ 0, %entry ], [ %next, %compare ]
  %is_done = icmp eq i64 %axis, %rank
  br i1 %is_done, label %agree, label %step
step:
  %next = add i64 %axis, 1
  %length = call i64 @word_at(ptr %lengths, i64 %axis)
  %declared = call i64 @word_at(ptr %axes, i64 %axis)
  %is_dim = icmp slt i64 %declared, 0
  br i1 %is_dim, label %bind, label %compare
bind:
  %number = xor i64 %declared, -1
  %dim.at = getelementptr i64, ptr %dims, i64 %number
  %known = load i64, ptr %dim.at
  %is_new = icmp eq i64 %known, 0
  %bound = select i1 %is_new, i64 %length, i64 %known
  store i64 %bound, ptr %dim.at
  br label %compare
compare:
  %wanted = phi i64 [ %declared, %step ], [ %bound, %bind ]
  %is_same = icmp eq i64 %wanted, %length
  br i1 %is_same, label %test, label %differ
agree:
  ret i1 true
differ:
  ret i1 false
}

; Whether the argument can be passed as it is. If so, its words and its extent are written.
define internal i1 @take_argument(ptr %value, ptr %argument, ptr %dims, ptr %words, ptr %extent) nounwind {
entry:
  %overflow.at = alloca i32
  store %Extent zeroinitializer, ptr %extent
  %type = call ptr @pointer_at(ptr %argument, i64 1)
  %wanted_type = call ptr @pointer_at(ptr %value, i64 0)
  %rank = call i64 @word_at(ptr %value, i64 2)
  %is_of_type = icmp eq ptr %type, %wanted_type
  br i1 %is_of_type, label %kind, label %decline
kind:
  switch i64 %rank, label %array [ i64 -1, label %float
                                   i64 -2, label %int ]
float:
  %as_double = call ptr @interpreter_field(i64 5)
  %real = call double %as_double(ptr %argument)
  store double %real, ptr %words
  ret i1 true
int:
  %as_long = call ptr @interpreter_field(i64 6)
  %integer = call i64 %as_long(ptr %argument, ptr %overflow.at)
  store i64 %integer, ptr %words
  %overflow = load i32, ptr %overflow.at
  %fits = icmp eq i32 %overflow, 0
  ret i1 %fits
array:
  %fields = load %Array, ptr %argument
  %data = extractvalue %Array %fields, 2
  %short_rank = extractvalue %Array %fields, 3
  %lengths = extractvalue %Array %fields, 4
  %dtype = extractvalue %Array %fields, 7
  %short_flags = extractvalue %Array %fields, 8
  %own_rank = zext i32 %short_rank to i64
  %flags = zext i32 %short_flags to i64
  %wanted_dtype = call ptr @pointer_at(ptr %value, i64 1)
  %wanted_flags = call i64 @word_at(ptr %value, i64 4)
  %common_flags = and i64 %flags, %wanted_flags
  %has_rank = icmp eq i64 %own_rank, %rank
  %has_dtype = icmp eq ptr %dtype, %wanted_dtype
  %has_flags = icmp eq i64 %common_flags, %wanted_flags
  %has_type = and i1 %has_rank, %has_dtype
  %is_usable = and i1 %has_type, %has_flags
  br i1 %is_usable, label %describe, label %decline
describe:
  store ptr %data, ptr %words
  %strides = getelementptr i64, ptr %words, i64 1
  %bytes = call i64 @write_strides(ptr %value, ptr %lengths, ptr %strides)
  %start = ptrtoint ptr %data to i64
  %stop = add i64 %start, %bytes
  %is_written = icmp uge i64 %wanted_flags, 1024  ; NPY_ARRAY_WRITEABLE, the highest that is asked for
  %from = insertvalue %Extent poison, i64 %start, 0
  %between = insertvalue %Extent %from, i64 %stop, 1
  %whole = insertvalue %Extent %between, i1 %is_written, 2
  store %Extent %whole, ptr %extent
  %agrees = call i1 @bind_dims(ptr %value, ptr %lengths, ptr %dims)
  %has_bytes = icmp ne i64 %bytes, 0
  %is_taken = and i1 %agrees, %has_bytes
  ret i1 %is_taken
decline:
  ret i1 false
}

; Whether an argument shares memory with an earlier one, and either is written.
define internal i1 @clashes(ptr %extents, i64 %number) nounwind {
entry:
  %own.at = getelementptr %Extent, ptr %extents, i64 %number
  %own = load %Extent, ptr %own.at
  %start = extractvalue %Extent %own, 0
  %stop = extractvalue %Extent %own, 1
  %is_written = extractvalue %Extent %own, 2
  br label %test
test:
  %earlier = phi i64 [ 0, %entry ], [ %next, %step ]
  %is_done = icmp eq i64 %earlier, %number
  br i1 %is_done, label %apart, label %step
step:
  %next = add i64 %earlier, 1
  %other.at = getelementptr %Extent, ptr %extents, i64 %earlier
  %other = load %Extent, ptr %other.at
  %other_start = extractvalue %Extent %other, 0
  %other_stop = extractvalue %Extent %other, 1
  %other_is_written = extractvalue %Extent %other, 2
  %starts_before = icmp ult i64 %start, %other_stop
  %stops_after = icmp ugt i64 %stop, %other_start
  %overlaps = and i1 %starts_before, %stops_after
  %matters = or i1 %is_written, %other_is_written
  %is_clash = and i1 %overlaps, %matters
  br i1 %is_clash, label %clash, label %test
apart:
  ret i1 false
clash:
  ret i1 true
}

; A new array, over data if that is not null. Null if there is no room.
define internal ptr @new_array(ptr %type, ptr %dtype, i64 %rank, ptr %lengths, ptr %data) nounwind {
  %keep = call ptr @interpreter_field(i64 7)
  call void %keep(ptr %dtype)  ; the array takes this reference
  %short_rank = trunc i64 %rank to i32
  %is_fresh = icmp eq ptr %data, null
  %flags = select i1 %is_fresh, i32 0, i32 1281  ; NPY_ARRAY_CARRAY
  %new = call ptr @interpreter_field(i64 8)
  %array = call ptr %new(ptr %type, ptr %dtype, i32 %short_rank, ptr %lengths, ptr null, ptr %data, i32 %flags, ptr null)
  ret ptr %array
}

; Makes the result and writes its words, or gives null. As from Python, one of over 4096 bytes is aligned to 64.
define internal ptr @make_result(ptr %value, ptr %dims, ptr %words) nounwind {
entry:
  %lengths = alloca [32 x i64]
  %room.at = alloca i64
  %type = call ptr @pointer_at(ptr %value, i64 0)
  %dtype = call ptr @pointer_at(ptr %value, i64 1)
  %rank = call i64 @word_at(ptr %value, i64 2)
  %axes = getelementptr %Value, ptr %value, i64 1
  br label %test
test:
  %axis = phi i64 [ 0, %entry ], [ %next, %step ]
  %is_done = icmp eq i64 %axis, %rank
  br i1 %is_done, label %measure, label %step
step:
  %next = add i64 %axis, 1
  %declared = call i64 @word_at(ptr %axes, i64 %axis)
  %is_dim = icmp slt i64 %declared, 0
  %number = xor i64 %declared, -1
  %dim.at = getelementptr i64, ptr %dims, i64 %number
  %declared.at = getelementptr i64, ptr %axes, i64 %axis
  %source.at = select i1 %is_dim, ptr %dim.at, ptr %declared.at
  %length = load i64, ptr %source.at
  %length.at = getelementptr i64, ptr %lengths, i64 %axis
  store i64 %length, ptr %length.at
  br label %test
measure:
  %strides = getelementptr i64, ptr %words, i64 1
  %bytes = call i64 @write_strides(ptr %value, ptr %lengths, ptr %strides)
  %is_odd = icmp eq i64 %bytes, 0
  br i1 %is_odd, label %decline, label %choose
choose:
  %is_small = icmp ule i64 %bytes, 4096
  br i1 %is_small, label %small, label %large
small:
  %plain = call ptr @new_array(ptr %type, ptr %dtype, i64 %rank, ptr %lengths, ptr null)
  %has_plain = icmp ne ptr %plain, null
  br i1 %has_plain, label %done, label %refused
large:
  %room = add i64 %bytes, 64
  store i64 %room, ptr %room.at
  %byte = call ptr @interpreter_field(i64 10)
  %block = call ptr @new_array(ptr %type, ptr %byte, i64 1, ptr %room.at, ptr null)
  %has_block = icmp ne ptr %block, null
  br i1 %has_block, label %view, label %refused
view:
  %base = call i64 @word_at(ptr %block, i64 2)
  %beyond = add i64 %base, 63
  %address = and i64 %beyond, -64
  %start = inttoptr i64 %address to ptr
  %aligned = call ptr @new_array(ptr %type, ptr %dtype, i64 %rank, ptr %lengths, ptr %start)
  %has_view = icmp ne ptr %aligned, null
  br i1 %has_view, label %own, label %drop
own:
  %set_base = call ptr @interpreter_field(i64 9)
  call i32 %set_base(ptr %aligned, ptr %block)  ; which can't fail for two new arrays
  br label %done
done:
  %result = phi ptr [ %plain, %small ], [ %aligned, %own ]
  %data = call ptr @pointer_at(ptr %result, i64 2)
  store ptr %data, ptr %words
  ret ptr %result
drop:
  %release = call ptr @python_field(i64 6)
  call void %release(ptr %block)
  br label %refused
refused:
  %clear = call ptr @python_field(i64 4)
  call void %clear()
  br label %decline
decline:
  ret ptr null
}

; self is a tuple: the plan, and then what keeps its objects alive.
define internal ptr @shortcut(ptr %self, ptr %arguments, i64 %count, ptr %keywords) nounwind {
entry:
  %dims = alloca [128 x i64]  ; and after them the other words
  %extents = alloca [32 x %Extent]
  %status = alloca [4 x i64]
  %item = call ptr @interpreter_field(i64 0)
  %content = call ptr @interpreter_field(i64 1)
  %bytes = call ptr %item(ptr %self, i64 0)
  %plan = call ptr %content(ptr %bytes)
  %dim_count = call i64 @word_at(ptr %plan, i64 3)
  store <16 x i64> zeroinitializer, ptr %dims, align 8
  %first_value = getelementptr %Plan, ptr %plan, i64 1
  %first_words = getelementptr i64, ptr %dims, i64 %dim_count
  %parameter_count = call i64 @word_at(ptr %plan, i64 4)
  %has_all = icmp eq i64 %count, %parameter_count
  %has_no_keywords = icmp eq ptr %keywords, null
  %is_plain = and i1 %has_all, %has_no_keywords
  br i1 %is_plain, label %test, label %decline
test:
  %number = phi i64 [ 0, %entry ], [ %next, %step ]
  %value = phi ptr [ %first_value, %entry ], [ %next_value, %step ]
  %words = phi ptr [ %first_words, %entry ], [ %next_words, %step ]
  %is_done = icmp eq i64 %number, %count
  br i1 %is_done, label %prepare, label %take
take:
  %argument = call ptr @pointer_at(ptr %arguments, i64 %number)
  %extent = getelementptr %Extent, ptr %extents, i64 %number
  %is_taken = call i1 @take_argument(ptr %value, ptr %argument, ptr %dims, ptr %words, ptr %extent)
  br i1 %is_taken, label %step, label %decline
step:
  %next = add i64 %number, 1
  %rank = call i64 @word_at(ptr %value, i64 2)
  %is_scalar = icmp slt i64 %rank, 0
  %axis_count = select i1 %is_scalar, i64 0, i64 %rank
  %axes = getelementptr %Value, ptr %value, i64 1
  %next_value = getelementptr i64, ptr %axes, i64 %axis_count
  %strides = getelementptr i64, ptr %words, i64 1
  %next_words = getelementptr i64, ptr %strides, i64 %axis_count
  %is_clash = call i1 @clashes(ptr %extents, i64 %number)
  br i1 %is_clash, label %decline, label %test
prepare:
  %results = call i64 @word_at(ptr %plan, i64 5)
  %has_result = icmp ne i64 %results, 0
  br i1 %has_result, label %allocate, label %nothing
allocate:
  %array = call ptr @make_result(ptr %value, ptr %dims, ptr %words)
  %is_made = icmp ne ptr %array, null
  br i1 %is_made, label %run, label %decline
nothing:
  %none = call ptr @interpreter_field(i64 11)
  %keep = call ptr @interpreter_field(i64 7)
  call void %keep(ptr %none)
  br label %run
run:
  %result = phi ptr [ %array, %allocate ], [ %none, %nothing ]
  %kernel = call ptr @pointer_at(ptr %plan, i64 0)
  %release_gil = call ptr @interpreter_field(i64 3)
  %take_gil = call ptr @interpreter_field(i64 4)
  %thread = call ptr %release_gil()
  %outcome = call i32 %kernel(ptr %dims, ptr %status)
  call void %take_gil(ptr %thread)
  %is_finished = icmp eq i32 %outcome, 0
  br i1 %is_finished, label %finished, label %failed
finished:
  ret ptr %result
failed:
  %release = call ptr @python_field(i64 6)
  call void %release(ptr %result)
  %long_outcome = zext i32 %outcome to i64
  %site = call i64 @word_at(ptr %status, i64 0)
  %a = call i64 @word_at(ptr %status, i64 1)
  %b = call i64 @word_at(ptr %status, i64 2)
  %c = call i64 @word_at(ptr %status, i64 3)
  %call_function = call ptr @python_field(i64 5)
  %raise = call ptr @pointer_at(ptr %plan, i64 2)
  %raised = call ptr (ptr, ptr, ...) %call_function(ptr %raise, ptr @five_integers, i64 %long_outcome, i64 %site, i64 %a, i64 %b, i64 %c)
  ret ptr %raised
decline:
  %vectorcall = call ptr @interpreter_field(i64 2)
  %general = call ptr @pointer_at(ptr %plan, i64 1)
  %answer = call ptr %vectorcall(ptr %general, ptr %arguments, i64 %count, ptr %keywords)
  ret ptr %answer
}
