; What is particular to AArch64.

; An instruction barrier pauses for a moment, where `yield` does nothing on most cores.
define internal void @spin_hint() alwaysinline nounwind {
  call void @llvm.aarch64.isb(i32 15)
  ret void
}

define internal void @store_fence() alwaysinline nounwind {
  fence release
  ret void
}

; Rounds to nearest, keeps subnormals and masks traps, which is an FPCR of 0. Returns the mode that it found.
define internal i64 @enter_ieee_mode() alwaysinline nounwind {
  %found = call i64 @llvm.aarch64.get.fpcr()
  call void @set_mode_unless_ieee(i64 %found, i64 0)
  ret i64 %found
}

define internal void @restore_float_mode(i64 %found) alwaysinline nounwind {
  call void @set_mode_unless_ieee(i64 %found, i64 %found)
  ret void
}

; Writing FPCR is slow, and nearly every caller is in the IEEE mode already.
define internal void @set_mode_unless_ieee(i64 %found, i64 %mode) alwaysinline nounwind {
  %is_ieee = icmp eq i64 %found, 0
  br i1 %is_ieee, label %done, label %set
set:
  call void @llvm.aarch64.set.fpcr(i64 %mode)
  br label %done
done:
  ret void
}
