// A private function right after an exported one, whose name it must not take once stripped.
int library_bystander(int value) { return value * 7; }

__attribute__((noinline)) static int library_private(int (*callback)(void)) {
  return callback() + 1;  // at: library_private
}

int library_entry(int (*callback)(void)) {
  return library_private(callback) + 1;  // at: library_entry
}
