// Prints one call stack as lines of `offset module`. Tests find the lines by their `at:` comments.
#include <dlfcn.h>
#include <execinfo.h>
#include <link.h>

#include <cstdio>

extern "C" int library_entry(int (*callback)());

// A demangler would make `float` of this name.
extern "C" [[gnu::noinline]] int f() {
  void* addresses[16];
  const int count = backtrace(addresses, 16);  // at: f
  for (int index = 0; index < count; ++index) {
    Dl_info info;
    link_map* module = nullptr;
    dladdr1(addresses[index], &info, reinterpret_cast<void**>(&module), RTLD_DL_LINKMAP);
    std::printf("%zu %s\n", reinterpret_cast<size_t>(addresses[index]) - module->l_addr,
                module->l_name);
  }
  return count;
}

namespace shop {

template <typename Item>
struct Basket {
  [[gnu::always_inline]] static int add(Item item) {
    const int count = f();  // at: add
    return count + item;
  }
};

namespace {

[[gnu::always_inline]] inline int restock() {
  return Basket<int>::add(1) * 3;  // at: restock
}

}  // namespace

[[gnu::noinline]] int checkout() {
  const int count = restock();  // at: checkout
  return count + 1;
}

}  // namespace shop

int main() {
  return library_entry(shop::checkout) > 0 ? 0 : 1;  // at: main
}
