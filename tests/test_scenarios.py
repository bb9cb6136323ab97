"""The programs of preload/, under every barrier, in park and in reclaim."""

import os
import re
import tempfile
from dataclasses import dataclass

import pytest

from harness import LIBRARY, MIB, MODES, SCENARIOS, TESTS, run, run_scenario

PARK = ("park",)
RECLAIM = ("reclaim",)
ANYTHING = ""
PARKS_INSTEAD = "io_uring.*parking leaks from now on"
RING_WAITS = "on aarch64 a stop ends a wait in liburing's io_uring_enter"


@dataclass
class Scenario:
    name: str
    stress: bool = True  # Otherwise cycles start only when the program grows or asks for one.
    modes: tuple = tuple(MODES)
    may_warn: str | None = None  # What each warning must match. By default there may be none.
    verify: bool = True  # The verifier holds the program for so long that it hides some races.
    root: bool = False
    slow: bool = False  # Only for scripts/soak.
    x86_only: str = ""  # Why.

    def as_parameter(self, *others):
        marks = [pytest.mark.skipif(self.root and os.geteuid() != 0, reason="needs root")]
        if self.x86_only and os.uname().machine != "x86_64":
            marks.append(pytest.mark.skip(reason=self.x86_only))
        if self.slow:
            marks.append(pytest.mark.soak)
        return pytest.param(self, *others, id="-".join([self.name, *others]), marks=marks)

    @property
    def memory_cap(self):
        return (4096 if self.slow else 1024) * MIB

    def run(self, **options):
        if not self.verify:
            options.pop("verify", None)
        result = run_scenario(self.name, memory_cap=self.memory_cap, **options)
        assert result.stdout == ""
        for line in result.stderr.splitlines():
            assert self.may_warn is not None, result.stderr[:2000]
            assert line.startswith("gleaner: ") and re.search(self.may_warn, line), line


ALL = [
    # waits.cpp
    Scenario("sleeps_keep_time"),
    Scenario("polls_keep_time"),
    Scenario("waits_that_began_before_the_first_stop_keep_time", stress=False),
    Scenario("socket_timeouts_keep_time"),
    Scenario("stream_timeouts_keep_time"),
    Scenario("inherited_socket_timeouts_keep_time"),
    Scenario("waits_through_syscall_keep_time"),
    Scenario("only_the_programs_signals_interrupt_waits"),
    Scenario("large_writes_complete_whole"),
    Scenario("recv_waitall_completes_whole"),
    Scenario("peek_waits_for_all"),
    Scenario("descriptors_arrive_in_the_middle_of_a_read"),
    Scenario("error_in_the_middle_of_a_transfer_is_kept", stress=False),
    Scenario("zero_copy_send_is_counted_once"),
    Scenario("read_waits_for_the_low_water_mark"),
    Scenario("long_copies_complete_whole"),
    Scenario("errno_survives_stops_and_free"),
    # interruptions.cpp
    Scenario("handler_without_sa_restart_ends_every_read"),
    Scenario("siginterrupt_takes_effect"),
    Scenario("ignored_signals_cause_no_eintr"),
    Scenario("recv_waitall_completes_whole_after_a_restarting_handler"),
    Scenario("unix_socket_write_outlasts_its_timeout_while_it_progresses"),
    Scenario("resetting_sigsys_beside_system_calls"),
    Scenario("registering_buffers_is_not_taken_for_a_ring_wait", may_warn=PARKS_INSTEAD),
    # signals.cpp
    Scenario("threads_that_block_every_signal"),
    Scenario("thread_that_blocks_signals_through_syscall"),
    Scenario("sigwait_and_signalfd_see_only_the_programs_signals"),
    Scenario("background_threads_take_no_signal"),
    Scenario("no_signal_number_is_taken"),
    Scenario("handler_with_a_full_mask_writes_the_heap"),
    Scenario("own_sigsegv_handler"),
    Scenario("own_sigbus_handler"),
    Scenario("own_sigsys_handler"),
    Scenario("stack_overflow_reaches_the_handler"),
    Scenario("signal_stack_of_a_function_that_has_returned"),
    Scenario("signal_stack_taken_away_by_another_thread"),
    Scenario("signal_stack_released_while_registered"),
    Scenario("signal_stack_is_outgrown_by_tile_registers", x86_only="AMX is Intel's"),
    Scenario("coroutine_whose_mask_was_filled_by_hand"),
    Scenario("raw_sigaction_refuses_bad_addresses"),
    Scenario("resetting_all_handlers_is_harmless"),
    Scenario("a_real_crash_still_kills"),
    # threads.cpp
    Scenario("timer_thread"),
    Scenario("getaddrinfo_a_thread"),
    Scenario("posix_aio_thread"),
    Scenario("c11_thread"),
    Scenario("io_uring_workers_never_answer"),
    Scenario("threads_start_and_exit_mid_cycle"),
    Scenario("threads_are_cancelled_mid_cycle"),
    Scenario("thread_with_a_minimal_stack"),
    Scenario("thread_stack_from_malloc"),
    Scenario("scheduling_of_the_first_leaker_is_not_passed_on", stress=False),
    Scenario("floating_point_traps_are_not_passed_on", stress=False),
    Scenario("thread_that_may_not_read_the_cycle_counter", stress=False),
    Scenario("five_hundred_idle_threads"),
    Scenario("thread_churn_leaves_nothing_behind"),
    Scenario("malloc_in_thread_destructors"),
    Scenario("process_ends_after_pthread_exit_from_main"),
    # kernel_writes.cpp
    Scenario("read_into_the_heap"),
    Scenario("fread_and_readdir"),
    Scenario("recvmsg_into_the_heap"),
    Scenario("stat_ioctl_and_futex_into_the_heap"),
    Scenario("read_that_blocked_before_the_cycle", stress=False),
    Scenario("signal_stack_from_malloc"),
    Scenario("signals_on_coroutine_stacks_from_malloc"),
    Scenario("io_uring_writes_later"),
    Scenario("io_uring_fixed_buffer_stays_put"),
    Scenario("direct_io_through_pinned_pages"),
    Scenario("guard_pages_in_blocks_stand"),
    Scenario("code_in_a_block_stays_executable"),
    Scenario("mlock_and_madvise_settings_stand"),
    Scenario("writing_every_second_page", slow=True),
    Scenario("writing_every_second_page_with_few_mappings_left"),
    # coroutines.cpp
    Scenario("malloc_on_coroutine_stacks_from_malloc", verify=False),
    Scenario("no_signal_to_a_coroutine_is_lost"),
    # roots.cpp
    Scenario("blocks_with_no_pointer_are_not_kept"),
    Scenario("pointer_in_a_global_or_the_break"),
    Scenario("pointer_in_thread_local_data"),
    Scenario("pointer_in_a_loaded_library"),
    Scenario("pointer_in_a_pthread_key"),
    Scenario("allocations_of_the_loader_and_of_dead_threads"),
    Scenario("pointer_as_an_unjoined_result"),
    Scenario("pointer_as_a_start_argument"),
    Scenario("pointer_on_a_coroutine_stack_from_malloc"),
    Scenario("pointer_on_a_coroutine_stack_from_mmap"),
    Scenario("pointer_in_each_kind_of_mapping"),
    Scenario("pointer_among_twenty_thousand_mappings"),
    Scenario("pointer_in_a_mapping_made_inaccessible"),
    Scenario("pointer_in_a_block_made_inaccessible"),
    Scenario("pointer_in_a_mapping_that_moves"),
    Scenario("mappings_vanish_as_they_are_read"),
    Scenario("pointer_in_a_packed_struct"),
    Scenario("pointer_across_a_page_edge"),
    Scenario("pointer_of_six_bytes"),
    Scenario("pointer_under_a_tag"),
    Scenario("pointer_into_the_middle_of_a_large_block"),
    Scenario("pointer_one_past_the_end"),
    Scenario("pointer_in_the_slack_of_a_block"),
    Scenario("pointer_minus_the_size"),
    Scenario("pointer_as_a_python_int"),
    Scenario("pointer_as_a_double"),
    Scenario("pointer_as_a_ruby_fixnum"),
    Scenario("pointer_in_a_shared_file_that_left_memory"),
    # registers.cpp
    Scenario("pointer_in_a_register_of_a_blocked_thread"),
    Scenario("pointer_in_a_register_of_a_running_thread"),
    Scenario("pointer_in_the_red_zone", x86_only="aarch64 has no red zone"),
    Scenario("pointer_in_any_vector_lane"),
    Scenario("threads_shuffle_the_only_pointers"),
    Scenario("quiet_threads_shuffle_beside_a_busy_one"),
    Scenario("pointers_move_while_the_heap_grows", verify=False),
    # kernel_pointers.cpp
    Scenario("pointer_in_epoll_data"),
    Scenario("pointer_in_a_timer"),
    Scenario("request_for_notification_outlasts_the_collectors_start", stress=False),
    Scenario("thread_attributes_given_to_mq_notify", modes=RECLAIM,
             may_warn="mq_notify.*parking leaks from now on"),
    Scenario("pointer_handed_over_in_rarer_ways"),
    Scenario("pointer_in_a_queued_signal"),
    Scenario("pointer_in_a_signal_sent_through_a_pidfd"),
    Scenario("pointer_in_io_uring_user_data"),
    Scenario("pointer_in_an_aio_control_block"),
    Scenario("pointer_in_sigaltstack"),
    Scenario("pointer_below_a_signal_stack_that_disarms_itself"),
    Scenario("pointer_waiting_in_a_pipe"),
    Scenario("pointer_waiting_in_a_socket_pair"),
    Scenario("pointers_stream_through_a_pipe"),
    # async_io.cpp
    Scenario("ring_made_by_inline_calls", may_warn=PARKS_INSTEAD),
    Scenario("ring_entered_by_inline_calls", may_warn=PARKS_INSTEAD),
    Scenario("leaks_on_both_sides_of_a_registered_buffer_leave", modes=PARK),
    Scenario("unseen_direct_read_keeps_its_buffer", may_warn="io_uring"),
    Scenario("unseen_request_linked_to_a_read_keeps_its_buffer", may_warn="io_uring"),
    Scenario("pointer_in_a_buffer_ring"),
    Scenario("completed_ring_requests_hold_nothing"),
    Scenario("completed_aio_requests_hold_nothing"),
    Scenario("aio_wait_gathers_every_event"),
    Scenario("ring_waits_keep_time"),
    Scenario("block_pinned_as_it_is_parked_stays_put", modes=PARK),
    # liburing.cpp
    Scenario("liburing_server_with_idle_connections", may_warn=PARKS_INSTEAD, x86_only=RING_WAITS),
    Scenario("liburing_server_with_a_polling_thread", may_warn=PARKS_INSTEAD, x86_only=RING_WAITS),
    Scenario("liburing_waits_keep_time", may_warn=PARKS_INSTEAD, x86_only=RING_WAITS),
    Scenario("the_programs_signals_interrupt_liburing_waits", may_warn=PARKS_INSTEAD,
             x86_only=RING_WAITS),
    # retention.cpp
    Scenario("old_pointers_in_freed_blocks"),
    Scenario("old_pointers_in_recycled_blocks"),
    Scenario("old_pointers_in_dead_frames"),
    Scenario("old_pointers_in_dead_frames_of_an_idle_thread"),
    Scenario("old_pointers_on_a_dead_threads_stack"),
    Scenario("end_pointers_do_not_chain_neighbours"),
    Scenario("stale_pointer_to_a_leaked_queue"),
    Scenario("leak_beside_random_bytes"),
    Scenario("leak_beside_gigabytes_of_random_bytes", slow=True),
    Scenario("leaks_of_every_size_leave"),
    # allocator.cpp
    Scenario("every_c_entry_point"),
    Scenario("glibc_statistics_and_tuning"),
    Scenario("every_new_and_delete"),
    Scenario("new_handler_and_bad_alloc"),
    Scenario("overflow_and_exhaustion_give_enomem"),
    Scenario("long_block_used_here_and_there_stays_small", stress=False),
    Scenario("blocks_freed_by_another_thread"),
    Scenario("deep_bound_plugin"),
    Scenario("dlopen_honours_the_callers_search_path"),
    Scenario("wrappers_forget_a_liburing_that_dlclose_took_away", may_warn=PARKS_INSTEAD,
             x86_only=RING_WAITS),
    Scenario("allocator_found_through_a_library_handle"),
    Scenario("sleep_found_through_a_library_handle"),
    Scenario("beside_another_preload"),
    Scenario("blocks_of_another_allocator_reach_realloc_and_free"),
    Scenario("malloc_before_our_constructor"),
    Scenario("malloc_after_exit_has_begun"),
    Scenario("exit_while_threads_allocate"),
    Scenario("static_tls_is_left_for_others"),
    Scenario("unwinding_beside_the_loader"),
    # processes.cpp
    Scenario("fork_in_any_phase"),
    Scenario("children_collect_too"),
    Scenario("vfork_posix_spawn_and_popen"),
    Scenario("exec_in_any_phase"),
    Scenario("leaks_leave"),
    Scenario("daemon_collects"),
    Scenario("no_child_process_appears"),
    Scenario("next_descriptor_is_the_lowest"),
    Scenario("closing_and_reusing_every_descriptor"),
    Scenario("closed_pipes_reach_their_end"),
    Scenario("pipes_reach_their_end_once_descriptors_are_unshared"),
    Scenario("handler_installed_in_a_vfork_child"),
    Scenario("fork_from_a_handler_that_interrupts_malloc"),
    Scenario("fork_beside_getline_and_fflush"),
    # daemons.cpp
    Scenario("chroot_is_followed_by_steps_that_need_quiet", root=True),
    Scenario("privileges_are_dropped_before_the_first_cycle", root=True, stress=False,
             may_warn="GLEANER_BARRIER"),
    Scenario("every_descriptor_is_in_use", stress=False),
    Scenario("children_are_given_a_pid_namespace", root=True, stress=False),
    Scenario("started_with_every_signal_blocked"),
    Scenario("stopped_and_continued_in_any_phase"),
    Scenario("handler_jumps_out_of_a_read"),
    Scenario("handler_switches_to_another_stack"),
    Scenario("handler_unwinds_to_the_interrupted_code",
             x86_only="the clock in the vDSO of aarch64 has no unwind table"),
    # sandboxes.cpp
    Scenario("setuid_reaches_every_thread", root=True),
    Scenario("dropped_capabilities_reach_every_thread", root=True),
    Scenario("chroot_without_proc", root=True),
    Scenario("chroot_before_the_first_cycle", root=True, stress=False),
    Scenario("unshare_needs_a_single_thread"),
    Scenario("setns_needs_a_single_thread"),
    Scenario("container_that_refuses_userfaultfd", may_warn="GLEANER_BARRIER"),
    Scenario("killing_filter_set_at_once", may_warn=ANYTHING),
    Scenario("killing_filter_set_after_cycles", may_warn=ANYTHING),
    Scenario("killing_filter_set_on_all_threads", may_warn=ANYTHING),
    Scenario("killing_filter_inherited", may_warn="GLEANER_BARRIER", stress=False),
    Scenario("trapping_filter_inherited", may_warn="seccomp", stress=False),
    Scenario("filter_against_children_from_a_launcher", may_warn="TRUST_FILTER"),
    Scenario("filter_against_children_in_a_service_that_may_have_none", may_warn="TRUST_FILTER"),
    Scenario("unseen_filter_is_trusted_once_there_are_threads", stress=False,
             may_warn="GLEANER_BARRIER|TRUST_FILTER"),
    Scenario("unseen_filter_is_trusted_where_the_parent_has_it_too", may_warn="GLEANER_BARRIER"),
    Scenario("unseen_filter_is_trusted_where_the_user_says_so", may_warn="GLEANER_BARRIER"),
    Scenario("unseen_filter_is_trusted_in_a_containers_first_process", root=True, stress=False,
             may_warn="GLEANER_BARRIER"),
    Scenario("filter_against_children_set_at_once", stress=False),
    Scenario("filter_against_children_inside_a_container", may_warn="GLEANER_BARRIER",
             stress=False),
    Scenario("filter_against_children_inherited", may_warn="seccomp"),
    Scenario("exec_under_a_filter_that_allows_only_the_loader", may_warn=ANYTHING),
    Scenario("half_a_gibibyte_is_available"),
    Scenario("address_limit_set_before_start"),
    Scenario("address_limit_lowered_later"),
    Scenario("freed_addresses_serve_a_larger_block_under_a_limit"),
    Scenario("data_limit_set_before_start"),
    Scenario("data_limit_lowered_later"),
    Scenario("heap_stays_writable_at_the_data_limit", modes=PARK),
    Scenario("reaching_the_address_limit_gives_enomem"),
    Scenario("mlockall_stays_small", root=True, may_warn="lock"),
    Scenario("huge_pages_disabled"),
    Scenario("huge_pages_asked_for"),
    # interface.cpp
    Scenario("pinned_blocks_are_roots_until_unpinned"),
    Scenario("pointer_free_blocks_live_and_hold_nothing"),
    Scenario("huge_blocks_keep_their_pointers_through_realloc"),
    Scenario("realloc_does_not_touch_a_huge_block", stress=False),
    # parking.cpp
    Scenario("xor_list_reads_back", stress=False, modes=PARK),
    Scenario("parked_blocks_read_back", modes=PARK),
    Scenario("writes_while_parking_are_kept", modes=PARK),
    Scenario("reads_while_parking_are_kept", modes=PARK),
    Scenario("stat_into_a_parked_block", modes=PARK),
    Scenario("read_asleep_across_parking_is_kept", modes=PARK),
    Scenario("parent_and_child_keep_their_own_parked_blocks", modes=PARK),
    Scenario("parked_blocks_go_through_realloc_and_free", modes=PARK),
    Scenario("blocks_linked_by_offsets_read_back", modes=PARK),
    Scenario("leak_beside_a_trickle_of_immortal_blocks", stress=False, modes=PARK),
    Scenario("parked_blocks_take_settings_as_anonymous_memory_does", modes=PARK),
    Scenario("secrets_never_go_to_disk", modes=PARK),
    Scenario("leaks_leave_pages_whose_settings_were_undone"),
]

each_scenario_and_mode = pytest.mark.parametrize(
    "scenario, mode", [scenario.as_parameter(mode) for scenario in ALL for mode in scenario.modes])


@each_scenario_and_mode
def test_scenario(scenario, mode, barrier):
    scenario.run(barrier=barrier, stress=int(scenario.stress), **MODES[mode])


@pytest.mark.parametrize("scenario", [
    scenario.as_parameter() for scenario in ALL if scenario.modes == PARK
])
def test_parking_is_lossless_with_default_settings(scenario):
    scenario.run()


@pytest.mark.parametrize("scenario", [scenario.as_parameter() for scenario in ALL])
def test_scenario_expects_only_what_glibc_does(scenario):
    result = run([SCENARIOS, "--plain", scenario.name], memory_cap=scenario.memory_cap)
    assert (result.stdout, result.stderr) == ("", "")


@pytest.mark.soak
@each_scenario_and_mode
def test_scenario_again_and_again(scenario, mode, barrier, repeats):
    for _ in range(repeats):
        scenario.run(barrier=barrier, stress=int(scenario.stress), **MODES[mode])


@pytest.mark.parametrize("mount, name", [
    # Container engines may mount the root of a short-lived container so. It ignores fdatasync.
    pytest.param("-t overlay -o volatile,lowerdir=lower,upperdir=upper,workdir=work overlay",
                 "leaks_of_every_size_leave", id="volatile-overlay"),
    pytest.param("-o bind,noexec upper", "parked_blocks_take_settings_as_anonymous_memory_does",
                 id="noexec"),
])
def test_parking_on_an_unusual_mount(mount, name):
    script = f"""
        mkdir lower upper work spill
        mount {mount} spill && echo mounted && exec env GLEANER_SPILL_DIR=spill "$@"
    """
    program = [f"LD_PRELOAD={LIBRARY}", SCENARIOS, name]
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        result = run(["unshare", "--mount", "sh", "-c", script, "sh", *program], cwd=folder,
                     check=False)
    if "mounted" not in result.stdout:
        pytest.skip(f"cannot mount that here: {result.stderr}")
    assert (result.status, result.stderr) == (0, "")


def test_marker_that_faults_leaves_no_other_waiting():
    run_scenario("markers_fault_among_protected_blocks", stress=1, timeout=60)


def test_scenario_fails_when_gleaner_is_not_loaded():
    assert run([SCENARIOS, "leaks_leave"], check=False).status == 1


def test_every_program_is_run_by_some_test():
    runners = "".join(path.read_text() for path in TESTS.glob("test_*.py"))
    names = run([SCENARIOS]).stdout.split()[1::2]
    assert names and [name for name in names if f'"{name}"' not in runners] == []
