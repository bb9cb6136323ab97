/* A library for the scenarios to dlopen, and to preload beside gleaner. */
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

static void* global[32];
static __thread void* thread_data[32];
static char* early;

void* plugin_global(void) { return global; }
void* plugin_thread_local(void) { return thread_data; }

void* plugin_malloc(size_t size) { return malloc(size); }
void* plugin_realloc(void* block, size_t size) { return realloc(block, size); }
void plugin_free(void* block) { free(block); }

/* The program defines this too. Which one is called shows how the library was bound. */
const char* who_answers(void) { return "plugin"; }
const char* plugin_asks(void) { return who_answers(); }

const char* plugin_early_text(void) { return early; }

/* A failed lookup makes dlsym allocate, which a malloc that calls dlsym does not survive. */
__attribute__((constructor)) static void start(void) {
  if (dlsym(RTLD_NEXT, "no_such_symbol") == NULL && dlerror() != NULL) early = strdup("early");
}

__attribute__((destructor)) static void finish(void) {
  free(early);
  free(strdup("late"));
}
