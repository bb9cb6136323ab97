/* Takes most of the static TLS that glibc keeps in reserve for libraries loaded later. */
static __thread char storage[1024] __attribute__((tls_model("initial-exec")));

void* static_tls_storage(void) { return storage; }
