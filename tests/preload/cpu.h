// What scenarios need written in assembly, or known of a CPU. See x86_64.cpp and aarch64.cpp.
#pragma once

#include <atomic>
#include <cstddef>

// It takes `count` pointers, sets `state` to 1, and holds them until that changes again.
struct Holder {
  using Function = void(char* const* pointers, std::atomic<int>* state);

  Function* hold;
  std::size_t count;
};

extern const Holder kSavedRegisters;  // Of a thread that sleeps on `state`.
extern const Holder kScratchRegisters;
extern const Holder kRedZone;                        // Only x86-64 has one.
void for_each_vector_holder(void (*visit)(Holder));  // One for each kind that this CPU has.

extern "C" void call_on_stack(char* top, void (*body)());

// For a handler of SIGSYS.
void set_call_result(void* context, long result);

// Makes `code` a function that returns `value`.
void write_function(unsigned char* code, int value);
