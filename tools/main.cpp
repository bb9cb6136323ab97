// The `gleaner` command: its arguments, and what becomes of an error.
#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <cerrno>
#include <charconv>
#include <cstdio>
#include <sstream>

#include "lib/config/parse.h"
#include "lib/report/version.h"
#include "tools/common/error.h"
#include "tools/common/format.h"
#include "tools/doctor/doctor.h"
#include "tools/doctor/trial.h"
#include "tools/live/commands.h"
#include "tools/report/command.h"
#include "tools/run/environment.h"
#include "tools/run/run.h"
#include "tools/trace/command.h"

namespace gleaner::tools {
namespace {

// What the options of every subcommand are stored in.
struct Arguments {
  std::span<char* const> program;
  bool strict = false;
  std::vector<std::string> processes;
  std::string format = "text";
  trace::Request trace;
  TopRequest top;
};

// Not CLI11's conversion, which takes 010 for octal and -1 for a large number.
int whole_number(std::string_view text, std::string_view what, int least) {
  int number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  if (error != std::errc() || end != text.end() || number < least) {
    throw Error("\"" + std::string(text) + "\" is not " + std::string(what));
  }
  return number;
}

// A word may be a list, as pidof and `pgrep -d,` print them.
std::vector<int> process_ids(const std::vector<std::string>& words) {
  std::vector<int> ids;
  for (std::string word : words) {
    std::ranges::replace(word, ',', ' ');
    std::istringstream list(word);
    for (std::string id; list >> id;) ids.push_back(whole_number(id, "a process id", 1));
  }
  if (ids.empty()) throw Error("name a process by its id");
  return ids;
}

void add_format(CLI::App& command, std::string& format, const std::vector<std::string>& known) {
  command.add_option("-f,--format", format, "The output's format")
      ->transform(CLI::IsMember(known, CLI::ignore_case))
      ->type_name("");
}

// The rows of the library's option table, as flags that set its variables.
void add_library_options(CLI::App& command, Exit on_bad_value) {
  for (const Option& option : options()) {
    const auto set = [&option, on_bad_value](const std::string& value) {
      set_option(option, value.empty() && is_switch(option) ? "1" : value, on_bad_value);
    };
    const std::string help = std::string(option.help) + "\nTakes " + std::string(option.accepted) +
                             ". Default: " + std::string(option.default_value);
    command.add_option_function<std::string>(flag_of(option), set, help)
        ->type_name(is_switch(option) ? "[VALUE]" : "VALUE")
        ->expected(is_switch(option) ? 0 : 1, 1)
        ->take_last()
        ->group("Options of the library");
  }
}

void add_run(CLI::App& app, Arguments& arguments) {
  CLI::App& command =
      *app.add_subcommand("run", "Run a program on gleaner: run [options] -- program [arguments]");
  command.add_flag("--strict", arguments.strict,
                   "Fail, and do not only warn, if the program cannot use gleaner");
  add_library_options(command, Exit::kRunFailed);
  command.callback([&] { run_program(arguments.program, arguments.strict); });
}

void add_trace(CLI::App& app, Arguments& arguments) {
  trace::Request& request = arguments.trace;
  CLI::App& command = *app.add_subcommand("trace", "Sum up logs that hold GLEANER_TRACE's lines");
  command.add_option("log", request.inputs, "A file, or - for standard input")
      ->type_name("FILE")
      ->required();
  add_format(command, arguments.format, {"text", "json"});
  command
      .add_option_function<std::string>(
          "--top", [&](const std::string& text) { request.top = whole_number(text, "a count", 0); },
          "Processes to show in the text; 0 for all (default: 10)")
      ->type_name("N");
  command.add_option("--perfetto", request.perfetto, "Also write every cycle, for ui.perfetto.dev")
      ->type_name("FILE");
  command.callback([&] {
    request.as_json = arguments.format == "json";
    trace::show_trace(request);
  });
}

CLI::App& add_live_command(CLI::App& app, Arguments& arguments, const char* name,
                           const char* help) {
  CLI::App& command = *app.add_subcommand(name, help);
  command.add_option("process", arguments.processes, "The id of a running process")
      ->type_name("PID")
      ->required();
  return command;
}

void add_top(CLI::App& app, Arguments& arguments) {
  TopRequest& request = arguments.top;
  CLI::App& command = add_live_command(app, arguments, "top", "Watch running processes");
  const auto set_interval = [&](const std::string& text) {
    const std::optional<Nanos> bare = parse_duration(text + "s");  // As for top(1).
    const std::optional<Nanos> with_unit = parse_duration(unwrap(text));
    if (!with_unit && !bare) throw Error("--interval takes a time such as 500ms or 2s");
    request.interval = with_unit.value_or(bare.value_or(0));
  };
  command
      .add_option_function<std::string>("-d,--interval", set_interval,
                                        "The time between looks (default: 1s)")
      ->type_name("TIME");
  command
      .add_option_function<std::string>(
          "-n,--count",
          [&](const std::string& text) { request.count = whole_number(text, "a count", 1); },
          "End after this many looks")
      ->type_name("N");
  command.callback([&] {
    request.process_ids = process_ids(arguments.processes);
    show_top(request);
  });
}

void add_stats(CLI::App& app, Arguments& arguments) {
  CLI::App& command =
      add_live_command(app, arguments, "stats", "Print the statistics of running processes");
  add_format(command, arguments.format, {"text", "json", "prometheus"});
  command.callback([&] {
    show_stats(process_ids(arguments.processes), arguments.format == "text" ? StatsFormat::kText
                                                 : arguments.format == "json"
                                                     ? StatsFormat::kJson
                                                     : StatsFormat::kPrometheus);
  });
}

void add_collect(CLI::App& app, Arguments& arguments) {
  add_live_command(app, arguments, "collect", "Have running processes collect now").callback([&] {
    collect(process_ids(arguments.processes));
  });
}

void add_doctor(CLI::App& app) {
  CLI::App& command =
      *app.add_subcommand("doctor", "Try out what works here, and tell why the rest does not");
  add_library_options(command, Exit::kTrouble);
  command.callback(run_doctor);
  app.add_subcommand(kTrialCommand)->group("")->callback(be_trial);
}

// Each subcommand does its work in its callback, and fails by throwing Error.
Exit parse_and_run(std::span<char* const> words) {
  Arguments arguments;
  CLI::App app("Runs programs on gleaner, and tells what they leak.", "gleaner");
  app.set_version_flag("--version", "gleaner " + std::string(kVersion));
  app.require_subcommand(0, 1);
  add_run(app, arguments);
  add_report_command(app);
  add_trace(app, arguments);
  add_top(app, arguments);
  add_stats(app, arguments);
  add_collect(app, arguments);
  add_doctor(app);

  const bool runs = words.size() > 1 && std::string_view(words[1]) == "run";
  if (runs) {
    arguments.program = words.subspan(2 + count_run_options(words.subspan(2)));
    words = words.first(words.size() - arguments.program.size());
    if (std::string_view(words.back()) == "--") words = words.first(words.size() - 1);
  }
  try {
    app.parse(static_cast<int>(words.size()), words.data());
  } catch (const CLI::ParseError& error) {
    if (app.exit(error) == 0) return Exit::kSuccess;
    return runs ? Exit::kRunFailed : Exit::kTrouble;
  }
  if (!app.get_subcommands().empty()) return Exit::kSuccess;
  std::fputs(app.help().c_str(), stderr);
  return Exit::kTrouble;
}

}  // namespace
}  // namespace gleaner::tools

int main(int count, char** arguments) {
  using namespace gleaner::tools;
  try {
    const Exit status = parse_and_run({arguments, arguments + count});
    if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) {
      const int error = errno;
      throw system_error("cannot write the output", error);
    }
    return static_cast<int>(status);
  } catch (const Error& error) {
    if (*error.what() != '\0') print_note(error.what());
    return static_cast<int>(error.status());
  } catch (const std::exception& error) {
    print_note(error.what());
    return static_cast<int>(Exit::kTrouble);
  }
}
