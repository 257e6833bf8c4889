; Each worker's scratch memory: numbered blocks that grow on demand.

define weak ptr @htp_v1_scratch(ptr %worker, i64 %slot, i64 %bytes) nounwind {
  %count.at = getelementptr %Worker, ptr %worker, i32 0, i32 4
  %count = load i64, ptr %count.at
  %exists = icmp ult i64 %slot, %count
  br i1 %exists, label %measure, label %grow
measure:
  %slots.at = getelementptr %Worker, ptr %worker, i32 0, i32 3
  %slots = load ptr, ptr %slots.at
  %capacity.at = getelementptr %Slot, ptr %slots, i64 %slot, i32 1
  %capacity = load i64, ptr %capacity.at
  ; Unsigned and strict, so that a negative size and an empty slot both take the slow path.
  %fits = icmp ult i64 %bytes, %capacity
  br i1 %fits, label %found, label %grow
found:
  %data.at = getelementptr %Slot, ptr %slots, i64 %slot, i32 0
  %data = load ptr, ptr %data.at
  ret ptr %data
grow:
  %grown = tail call ptr @grow_slot(ptr %worker, i64 %slot, i64 %bytes)
  ret ptr %grown
}

define internal ptr @grow_slot(ptr %worker, i64 %slot, i64 %bytes) noinline nounwind {
  %sane_slot = icmp ult i64 %slot, 65536
  %sane_size = icmp ult i64 %bytes, u0x400000000000  ; 64 TiB
  %sane = and i1 %sane_slot, %sane_size
  br i1 %sane, label %find, label %out_of_memory
find:
  %entry = call ptr @find_slot(ptr %worker, i64 %slot)
  %no_table = icmp eq ptr %entry, null
  br i1 %no_table, label %out_of_memory, label %allocate
allocate:
  %capacity.at = getelementptr %Slot, ptr %entry, i32 0, i32 1
  %allocation.at = getelementptr %Slot, ptr %entry, i32 0, i32 2
  %held.at = getelementptr %Worker, ptr %worker, i32 0, i32 5
  %old_capacity = load i64, ptr %capacity.at
  %old_allocation = load ptr, ptr %allocation.at
  %held = load i64, ptr %held.at
  call void @free(ptr %old_allocation)
  store %Slot zeroinitializer, ptr %entry
  %held_elsewhere = sub i64 %held, %old_capacity
  store i64 %held_elsewhere, ptr %held.at

  ; Growing by at least a quarter keeps a loop over rising sizes from allocating every time.
  %quarter = lshr i64 %old_capacity, 2
  %stepped = add i64 %old_capacity, %quarter
  %wanted = call i64 @llvm.umax.i64(i64 %bytes, i64 %stepped)
  %last_byte = or i64 %wanted, 63
  %capacity = add i64 %last_byte, 1
  %padded = add i64 %capacity, 4096
  %allocation = call ptr @malloc(i64 %padded)
  %refused = icmp eq ptr %allocation, null
  br i1 %refused, label %out_of_memory, label %place
place:
  ; L1 sets repeat every 4096 bytes. Each slot starts 25 lines after the last, which visits all 64 sets and keeps
  ; neighbouring slots far apart.
  %stagger = mul i64 %slot, 1600
  %address = ptrtoint ptr %allocation to i64
  %distance = sub i64 %stagger, %address
  %offset = and i64 %distance, 4095
  %data = getelementptr i8, ptr %allocation, i64 %offset
  store ptr %data, ptr %entry
  store i64 %capacity, ptr %capacity.at
  store ptr %allocation, ptr %allocation.at
  %now_held = add i64 %held_elsewhere, %capacity
  store i64 %now_held, ptr %held.at
  ret ptr %data
out_of_memory:
  call void @fail(ptr %worker, i32 2, i64 0, i64 %bytes, i64 %slot, i64 0)
  unreachable
}

; The worker's %Slot of that number, in a table made longer if need be; null if there is no memory for that.
define internal ptr @find_slot(ptr %worker, i64 %slot) alwaysinline nounwind {
entry:
  %slots.at = getelementptr %Worker, ptr %worker, i32 0, i32 3
  %count.at = getelementptr %Worker, ptr %worker, i32 0, i32 4
  %old_slots = load ptr, ptr %slots.at
  %old_count = load i64, ptr %count.at
  %exists = icmp ult i64 %slot, %old_count
  br i1 %exists, label %found, label %lengthen
lengthen:
  %doubled = shl i64 %slot, 1
  %count = add i64 %doubled, 32
  %new_slots = call ptr @calloc(i64 %count, i64 32)
  %refused = icmp eq ptr %new_slots, null
  br i1 %refused, label %failed, label %move
move:
  %old_bytes = mul i64 %old_count, 32
  call void @llvm.memcpy.p0.p0.i64(ptr %new_slots, ptr %old_slots, i64 %old_bytes, i1 false)
  call void @free(ptr %old_slots)
  store ptr %new_slots, ptr %slots.at
  store i64 %count, ptr %count.at
  br label %found
found:
  %slots = phi ptr [ %old_slots, %entry ], [ %new_slots, %move ]
  %slot.at = getelementptr %Slot, ptr %slots, i64 %slot
  ret ptr %slot.at
failed:
  ret ptr null
}

; Gives the scratch back if it is over 64 MiB. A kernel that needs so much runs long enough to hide the allocation.
define internal void @trim_scratch(ptr %worker) alwaysinline nounwind {
  %held.at = getelementptr %Worker, ptr %worker, i32 0, i32 5
  %held = load i64, ptr %held.at
  %too_much = icmp ugt i64 %held, 67108864
  br i1 %too_much, label %release, label %done
release:
  call void @free_scratch(ptr %worker)
  br label %done
done:
  ret void
}

define internal void @free_scratch(ptr %worker) nounwind {
entry:
  %slots.at = getelementptr %Worker, ptr %worker, i32 0, i32 3
  %count.at = getelementptr %Worker, ptr %worker, i32 0, i32 4
  %held.at = getelementptr %Worker, ptr %worker, i32 0, i32 5
  %slots = load ptr, ptr %slots.at
  %count = load i64, ptr %count.at
  br label %each
each:
  %slot = phi i64 [ 0, %entry ], [ %following, %release ]
  %more = icmp ult i64 %slot, %count
  br i1 %more, label %release, label %done
release:
  %allocation.at = getelementptr %Slot, ptr %slots, i64 %slot, i32 2
  %allocation = load ptr, ptr %allocation.at
  call void @free(ptr %allocation)
  %following = add i64 %slot, 1
  br label %each
done:
  call void @free(ptr %slots)
  store ptr null, ptr %slots.at
  store i64 0, ptr %count.at
  store i64 0, ptr %held.at
  ret void
}
