// A C++ program linked with jemalloc, which has its own `new`. What `delete` frees must be reused.
#include <jemalloc/jemalloc.h>

#include <cstring>
#include <new>

int main() {
  constexpr std::size_t kSize = 4000;
  constexpr std::align_val_t kAlignment{64};
  for (int i = 0; i < 20'000; ++i) {
    operator delete(memset(operator new(kSize, std::nothrow), 1, kSize));
    operator delete[](memset(operator new[](kSize, std::nothrow), 1, kSize));
    operator delete(memset(operator new(kSize, kAlignment, std::nothrow), 1, kSize), kAlignment);
    operator delete[](memset(operator new[](kSize, kAlignment, std::nothrow), 1, kSize),
                      kAlignment);
  }
  // The call keeps the linker from dropping jemalloc.
  return nallocx(kSize, 0) >= kSize ? 0 : 1;
}
