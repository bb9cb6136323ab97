#include "scanner/world/stopped_world.h"

#include <algorithm>
#include <optional>
#include <tuple>
#include <utility>

#include "lib/os/table.h"
#include "scanner/world/interruptions.h"
#include "scanner/world/process_files.h"
#include "scanner/world/quiet_threads.h"
#include "scanner/world/ring_wait.h"
#include "scanner/world/signal_actions.h"
#include "scanner/world/threads.h"

namespace gleaner::world {
namespace {

constexpr std::size_t kMostThreads = std::size_t{1} << 20;
// In place of a timer's id, which tells our signal from glibc's.
constexpr int kOurMark = 0x676c6e72;

// How long the others are kept waiting for a thread that sleeps through its signal, and for one
// that only lacks a CPU.
constexpr Nanos kPatienceWithSleeper = 20 * kMillisecond;
constexpr Nanos kPatienceWithRunner = 2 * kSecond;
// Answers are awaited by spinning for the first time. From the second on, /proc is asked about the
// silent threads.
constexpr Nanos kSpin = 30 * kMicrosecond;
constexpr Nanos kPoll = 200 * kMicrosecond;
// While more than this many answer in one wait, asking /proc costs more than waiting on.
constexpr std::uint32_t kGoodProgress = 8;

enum Stage : std::uint64_t { kAsked, kAnswering, kSettled };
constexpr std::uint64_t ticket_of(std::uint32_t stop, Stage stage) {
  return std::uint64_t{stop} << 32 | stage;
}

constinit os::Table<StoppedThread> table{kMostThreads};
constinit os::Futex stop_in_force{0};
constinit os::Futex stop_of_quiet_threads{0};
constinit os::Futex unanswered{0};
constinit Relaxed<StoppedWorld::Errand> current_errand;
constinit Relaxed<bool> errand_refused;

constinit std::uint32_t stop_number = 0;
constinit StopTimes times;
// Threads that never answer and need not. Asking them again would only fill their queues.
constinit os::List<int> exempt{kMostThreads};
constinit os::List<int> known{kMostThreads};
constinit int straggler = 0;

// `value` is that of the signal.
void wait_out_stop(Address value, cpu::Context context) {
  const auto stop = static_cast<std::uint32_t>(value >> 32);
  StoppedThread& thread = table[static_cast<std::uint32_t>(value)];
  // This fails for a signal that arrives after its stop was given up.
  std::uint64_t asked = ticket_of(stop, kAsked);
  if (!thread.ticket.compare_exchange_strong(asked, ticket_of(stop, kAnswering))) return;

  os::Futex& in_force = thread.is_quiet ? stop_of_quiet_threads : stop_in_force;
  thread.frame = context.frame();
  thread.thread_pointer = cpu::thread_pointer();
  if (const auto errand = current_errand.get(); errand != nullptr && !errand(context)) {
    errand_refused.set(true);
  }
  thread.ticket = ticket_of(stop, kSettled);
  if (--unanswered == 0) os::wake(unanswered);
  while (in_force == stop) os::wait_while(in_force, stop);
}

bool answer(siginfo_t& info, cpu::Context context) {
  if (info.si_code != SI_TIMER || info.si_timerid != kOurMark) return false;
  // A call that restarts may later return early of its own accord, and must not be resumed then.
  if (!note_restarting_call(context)) interruptions.set(interruptions.get() + kOneStop);
  wait_out_stop(address_of(info.si_value.sival_ptr), context);
  finish_ring_wait(info, context);
  return true;
}

// exec discards pending signals from timers, and no others. Any other kind that arrived as a thread
// entered execve would kill the new program.
long send(int thread, std::size_t index) {
  siginfo_t info{};
  info.si_signo = kStopSignal;
  info.si_code = SI_TIMER;
  info.si_timerid = kOurMark;
  info.si_value.sival_ptr = pointer_to(std::uint64_t{stop_number} << 32 | index);
  return os::call(SYS_rt_tgsigqueueinfo, process_files.process, thread, kStopSignal, &info);
}

// True if it had not begun to answer.
bool withdraw(StoppedThread& thread) {
  std::uint64_t asked = ticket_of(stop_number, kAsked);
  if (!thread.ticket.compare_exchange_strong(asked, ticket_of(stop_number, kSettled))) return false;
  --unanswered;
  return true;
}

// Adds them to `known`, and returns the number of all threads.
std::optional<std::size_t> list_new_threads() {
  const std::size_t before = known.size();
  std::size_t listed = 0;
  bool sees_itself = false;
  bool has_room = true;
  const bool read = process_files.tasks.for_each_number([&](int thread) {
    ++listed;
    sees_itself |= thread == process_files.collector;
    if (is_own_thread(thread) || std::binary_search(known.begin(), known.begin() + before, thread))
      return;
    has_room &= known.push(thread);
  });
  if (!read || !sees_itself || !has_room || !table.ensure(known.size())) return std::nullopt;
  return listed;
}

// Its id may have passed to an ordinary thread.
bool is_still_exempt(int thread) {
  int* found = std::ranges::find(exempt, thread);
  if (found == exempt.end()) return false;
  if (condition_of(thread) == Condition::kExempt) return true;
  *found = exempt[exempt.size() - 1];
  exempt.truncate(exempt.size() - 1);
  return false;
}

// Returns false if the signal was refused.
bool ask(int id, std::size_t index, bool is_quiet) {
  StoppedThread& thread = table[index];
  thread.id = id;
  thread.is_quiet = is_quiet;
  thread.frame = nullptr;
  ++unanswered;
  thread.ticket = ticket_of(stop_number, kAsked);
  const long error = send(id, index);
  if (error != 0) withdraw(thread);
  return error == 0 || error == -ESRCH;
}

// A thread that will never answer, and need not, is excused.
bool has_missed_its_time(StoppedThread& thread, Nanos began) {
  const auto is_silent = [&] { return thread.ticket == ticket_of(stop_number, kAsked); };
  if (!is_silent()) return false;
  const Condition condition = condition_of(thread.id);
  if (condition == Condition::kGone || condition == Condition::kExempt) {
    if (withdraw(thread) && condition == Condition::kExempt) std::ignore = exempt.push(thread.id);
    return false;
  }
  const Nanos patience =
      condition == Condition::kRunning ? kPatienceWithRunner : kPatienceWithSleeper;
  return os::now() - began > patience && is_silent();
}

}  // namespace

StoppedWorld::StoppedWorld(Errand errand, FunctionRef<void()> meanwhile) {
  claim_signal(kStopSignal, answer);
  adopt_handlers();
  if (straggler != 0 && has_stop_signal_pending(straggler)) {
    failure_ = "a thread does not answer the signal that stops it";
    return;
  }
  straggler = 0;
  if (++stop_number == 0) ++stop_number;
  last_stop.set(os::now());
  current_errand.set(errand);
  errand_refused.set(false);
  unanswered = 0;
  stop_in_force = stop_of_quiet_threads = stop_number;
  known.clear();
  // Stopped threads start no others, so a listing that shows none new is complete.
  while (ask_new_threads(meanwhile) && await_answers()) {
  }
  if (failure_.empty() && began_ != 0 && errand_refused.get())
    failure_ = "a thread could not be prepared";
}

// Returns false when there are none, or on failure.
bool StoppedWorld::ask_new_threads(FunctionRef<void()> meanwhile) {
  const std::size_t before = known.size();
  // One system call usually settles it, provided that no exempt thread has made way for a new one.
  const auto stopped = std::ranges::count_if(threads(), &StoppedThread::frame);
  if (before > 0 && exempt.size() == 0 && count_threads() == stopped + count_own_threads())
    return false;

  const std::optional<std::size_t> listed = list_new_threads();
  if (!listed) return fail("the threads cannot be listed in /proc");
  const std::span<int> fresh(known.begin() + before, known.end());
  const std::size_t quiet = began_ == 0 ? put_quiet_threads_first(fresh) : 0;
  if (began_ == 0) began_ = os::now();
  if (quiet > 0) {
    if (!ask_all(fresh.first(quiet), true) || !await_answers()) return false;
    meanwhile();
    began_ = os::now();
  }
  if (!ask_all(fresh.subspan(quiet), false)) return false;
  std::ranges::sort(known);
  // A listing skips threads when one exits as it is read.
  return known.size() > before || listed != count_threads();
}

bool StoppedWorld::ask_all(std::span<const int> ids, bool are_quiet) {
  for (const int id : ids) {
    if (!is_still_exempt(id) && !ask(id, asked_++, are_quiet)) {
      return fail("the signal that stops threads was refused");
    }
  }
  return true;
}

bool StoppedWorld::await_answers() {
  const Nanos start = os::now();
  while (unanswered != 0 && os::now() < start + kSpin) cpu::spin_hint();
  Nanos next_poll = start + kPoll;
  for (std::uint32_t left = 0; (left = unanswered) != 0;) {
    os::wait_while(unanswered, left, next_poll - os::now());
    if (unanswered == 0 || os::now() < next_poll) continue;
    const bool progress = unanswered + kGoodProgress < left;
    for (std::size_t index = 0; index < asked_ && !progress; ++index) {
      if (!has_missed_its_time(table[index], began_)) continue;
      straggler = table[index].id;
      return fail("a thread did not stop in time");
    }
    next_poll = os::now() + kPoll + (os::now() - start) / 4;
  }
  return true;
}

bool StoppedWorld::fail(std::string_view why) {
  failure_ = why;
  return false;
}

StoppedWorld::~StoppedWorld() {
  for (std::size_t index = 0; index < asked_; ++index) withdraw(table[index]);
  // Those caught answering must finish before their entries are used again.
  for (std::uint32_t left = 0; (left = unanswered) != 0;) os::wait_while(unanswered, left);
  if (began_ == 0) return;
  const Nanos length = os::now() - began_;
  for (os::Futex* in_force : {&stop_in_force, &stop_of_quiet_threads}) {
    *in_force = 0;
    os::wake(*in_force);
  }
  times = {times.count + 1, times.total + length, std::max(times.longest, length)};
}

std::span<const StoppedThread> StoppedWorld::threads() const { return {table.data(), asked_}; }

StopTimes take_stop_times() { return std::exchange(times, {}); }

void forget_stops() {
  stop_in_force = stop_of_quiet_threads = unanswered = 0;
  straggler = 0;
  exempt.clear();
  times = {};
}

}  // namespace gleaner::world
