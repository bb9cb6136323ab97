// Loads liburing as a host of plug-ins would, waits through it and unloads it, more than once.
#include <dlfcn.h>
#include <liburing.h>
#include <sys/mman.h>

// In the order in which a plug-in's references are bound.
static void* find(void* library, const char* name) {
  void* global = dlsym(RTLD_DEFAULT, name);
  return global != NULL ? global : dlsym(library, name);
}
#define FIND(name) ((__typeof__(name)*)find(library, #name))

int main(void) {
  for (int round = 0; round < 2; ++round) {
    void* library = dlopen("liburing.so.2", RTLD_NOW);
    struct io_uring ring;
    struct io_uring_cqe* completion = NULL;
    struct __kernel_timespec time = {0, 1};
    Dl_info where;
    if (library == NULL || FIND(io_uring_queue_init)(1, &ring, 0) != 0 ||
        FIND(io_uring_wait_cqe_timeout)(&ring, &completion, &time) != -ETIME ||
        dladdr(FIND(io_uring_queue_init), &where) == 0 || dlclose(library) != 0) {
      return 1;
    }
    // So that it comes back at another address.
    const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE;
    if (mmap(where.dli_fbase, 1, PROT_NONE, flags, -1, 0) == MAP_FAILED) return 2;
  }
  return 0;
}
