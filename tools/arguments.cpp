#include "tools/arguments.h"

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <charconv>
#include <cstdio>
#include <sstream>

#include "lib/config/parse.h"
#include "lib/report/version.h"
#include "tools/doctor/doctor.h"
#include "tools/doctor/trial.h"
#include "tools/live/commands.h"
#include "tools/report/run.h"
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
  StatsFormat stats_format = StatsFormat::kText;
  report::Request report;
  trace::Request trace;
  TopRequest top;
};

// Not CLI11's conversion, which takes 010 for octal and -1 for a large number.
std::optional<int> whole_number(std::string_view text, int least) {
  int number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  if (error != std::errc() || end != text.end() || number < least) return std::nullopt;
  return number;
}

// A word may be a list, as pidof and `pgrep -d,` print them.
std::vector<int> process_ids(const std::vector<std::string>& words) {
  std::vector<int> ids;
  for (std::string word : words) {
    std::ranges::replace(word, ',', ' ');
    std::istringstream list(word);
    for (std::string text; list >> text;) {
      const std::optional<int> id = whole_number(text, 1);
      if (!id) throw Error("\"" + text + "\" is not a process id");
      ids.push_back(*id);
    }
  }
  if (ids.empty()) throw Error("name a process by its id");
  return ids;
}

struct Flag {
  std::string names;
  std::string help;
};

// `read` gives a value, or nothing for a text that is not as `accepted` says. `into` is a variable
// for the value, or a set that gathers them.
CLI::Option* add_value(CLI::App& command, const Flag& flag, const std::string& accepted,
                       const auto& read, auto& into) {
  const auto take = [=, &into](const std::string& text) {
    const auto value = read(unwrap(text));
    if (!value) {
      throw Error(flag.names.substr(flag.names.find("--")) + " takes " + accepted + ", not \"" +
                  text + "\"");
    }
    if constexpr (requires { into.insert(*value); }) {
      into.insert(*value);
    } else {
      // NOLINTNEXTLINE(bugprone-optional-value-conversion): most are not optional.
      into = *value;
    }
  };
  return command.add_option(flag.names, CLI::callback_t{}, flag.help)->each(take);
}

void add_count(CLI::App& command, const Flag& flag, int least, std::size_t& into) {
  const auto read = [least](std::string_view text) { return whole_number(text, least); };
  add_value(command, flag, "a whole number from " + std::to_string(least), read, into)
      ->type_name("N");
}

template <typename Value>
CLI::Option* add_choice(CLI::App& command, const Flag& flag,
                        const std::vector<std::pair<std::string, Value>>& choices, auto& into) {
  std::string words;
  for (const auto& choice : choices) words += (words.empty() ? "" : "|") + choice.first;
  const auto read = [choices](std::string_view text) -> std::optional<Value> {
    for (const auto& [word, value] : choices) {
      if (is_one_of(text, {word})) return value;
    }
    return std::nullopt;
  };
  return add_value(command, flag, words, read, into)->type_name(words);
}

Flag format_flag() { return {"-f,--format", "The output's format"}; }

// An option that may be repeated, and takes one argument each time so that files may follow it.
CLI::Option* repeatable(CLI::Option* option) {
  return option->expected(1)->allow_extra_args(false)->take_all();
}

// The rows of the library's option table, as flags that set its variables.
void add_library_options(CLI::App& command) {
  for (const Option& option : options()) {
    const auto set = [&option](const std::string& value) {
      set_option(option, value.empty() && is_switch(option) ? "1" : value);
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
  add_library_options(command);
  command.callback([&] { run_program(arguments.program, arguments.strict); });
}

void add_report_output(CLI::App& command, report::Request& request) {
  using report::Format;
  using report::Measure;
  command
      .add_option("-o,--output", request.output, "Write here, in the format that the name implies")
      ->type_name("FILE");
  add_choice<Format>(command, format_flag(),
                     {{"text", Format::kText},
                      {"html", Format::kHtml},
                      {"pprof", Format::kPprof},
                      {"folded", Format::kFolded},
                      {"json", Format::kJson}},
                     request.format);
  add_choice<Measure>(
      command,
      {"--measure", "What folded stacks count, and what pprof shows first (default: lost)"},
      {{"lost", Measure::kLost}, {"growing", Measure::kGrowing}}, request.measure);
  add_count(command, {"--top", "Entries in each section of the text; 0 for all (default: 10)"}, 0,
            request.top);
  add_count(command, {"--depth", "Add up stacks whose innermost N frames are the same"}, 0,
            request.depth);
}

void add_symbol_search(CLI::App& command, report::SearchPaths& search) {
  const CLI::Validator directory = CLI::ExistingDirectory.description("");
  command
      .add_option("--sysroot", search.sysroot,
                  "The root directory of the process's container or machine")
      ->type_name("DIR")
      ->check(directory);
  repeatable(command.add_option("--debug-dir", search.debug_directories,
                                "Look here too for debug files and unstripped binaries"))
      ->type_name("DIR")
      ->check(directory);
}

void add_report_checks(CLI::App& command, report::Request& request) {
  using report::Finding;
  repeatable(command.add_option("-s,--suppressions", request.suppression_files,
                                "Leave out the sites that its leak:PATTERN lines match"))
      ->type_name("FILE");
  CLI::Option* fail_on = add_choice<Finding>(
      command, {"--fail-on", "Exit with status 1 if there is any; several are separated by commas"},
      {{"lost", Finding::kLost}, {"growing", Finding::kGrowing}, {"misuse", Finding::kMisuse}},
      request.fail_on);
  repeatable(fail_on)->delimiter(',');
  add_value(command, {"--tolerate", "Fail only for more lost or grown memory than this"},
            "a size such as 64K or 1.5M", parse_size, request.tolerated_bytes)
      ->type_name("SIZE")
      ->needs(fail_on);
}

void add_report(CLI::App& app, report::Request& request) {
  CLI::App& command = *app.add_subcommand("report", "Show which call stacks leak");
  command
      .add_option("source", request.inputs,
                  "A file that GLEANER_REPORT wrote, - for standard input, or the id of a running "
                  "process. Several are merged")
      ->type_name("FILE|PID")
      ->required();
  add_report_output(command, request);
  add_symbol_search(command, request.search);
  add_report_checks(command, request);
  command.callback([&] { report::run(request); });
}

void add_trace(CLI::App& app, trace::Request& request) {
  CLI::App& command = *app.add_subcommand("trace", "Sum up logs that hold GLEANER_TRACE's lines");
  command.add_option("log", request.inputs, "A file, or - for standard input")
      ->type_name("FILE")
      ->required();
  add_choice<bool>(command, format_flag(), {{"text", false}, {"json", true}}, request.as_json);
  add_count(command, {"--top", "Processes to show in the text; 0 for all (default: 10)"}, 0,
            request.top);
  command.add_option("--perfetto", request.perfetto, "Also write every cycle, for ui.perfetto.dev")
      ->type_name("FILE");
  command.callback([&] { trace::show_trace(request); });
}

CLI::App& add_live_command(CLI::App& app, Arguments& arguments, const char* name,
                           const char* help) {
  CLI::App& command = *app.add_subcommand(name, help);
  command.add_option("process", arguments.processes, "The id of a running process")
      ->type_name("PID")
      ->required();
  return command;
}

// A bare number is seconds, as for top(1).
std::optional<Nanos> parse_interval(std::string_view text) {
  const std::optional<Nanos> with_unit = parse_duration(text);
  return with_unit ? with_unit : parse_duration(std::string(text) + "s");
}

void add_top(CLI::App& app, Arguments& arguments) {
  TopRequest& request = arguments.top;
  CLI::App& command = add_live_command(app, arguments, "top", "Watch running processes");
  add_value(command, {"-d,--interval", "The time between looks (default: 1s)"},
            "a time such as 500ms or 2s", parse_interval, request.interval)
      ->type_name("TIME");
  add_count(command, {"-n,--count", "End after this many looks"}, 1, request.count);
  command.callback([&] {
    request.process_ids = process_ids(arguments.processes);
    show_top(request);
  });
}

void add_stats(CLI::App& app, Arguments& arguments) {
  CLI::App& command =
      add_live_command(app, arguments, "stats", "Print the statistics of running processes");
  add_choice<StatsFormat>(command, format_flag(),
                          {{"text", StatsFormat::kText},
                           {"json", StatsFormat::kJson},
                           {"prometheus", StatsFormat::kPrometheus}},
                          arguments.stats_format);
  command.callback([&] { show_stats(process_ids(arguments.processes), arguments.stats_format); });
}

void add_collect(CLI::App& app, Arguments& arguments) {
  add_live_command(app, arguments, "collect", "Have running processes collect now").callback([&] {
    collect(process_ids(arguments.processes));
  });
}

void add_doctor(CLI::App& app) {
  CLI::App& command =
      *app.add_subcommand("doctor", "Try out what works here, and tell why the rest does not");
  add_library_options(command);
  command.callback(run_doctor);
  app.add_subcommand(kTrialCommand)->group("")->callback(be_trial);
}

// Each subcommand does its work in its callback.
Exit parse(std::span<char* const> words, std::span<char* const> program) {
  Arguments arguments;
  arguments.program = program;
  CLI::App app("Runs programs on gleaner, and tells what they leak.", "gleaner");
  app.set_version_flag("--version", "gleaner " + std::string(kVersion));
  app.require_subcommand(0, 1);
  add_run(app, arguments);
  add_report(app, arguments.report);
  add_trace(app, arguments.trace);
  add_top(app, arguments);
  add_stats(app, arguments);
  add_collect(app, arguments);
  add_doctor(app);
  try {
    app.parse(static_cast<int>(words.size()), words.data());
  } catch (const CLI::Success& help_or_version) {
    app.exit(help_or_version);
    return Exit::kSuccess;
  } catch (const CLI::ParseError& error) {
    const std::string first = words[1];
    if (app.get_subcommands().empty()) {
      throw Error("\"" + first + "\" is not a command: `gleaner --help` lists them, and " +
                  "`gleaner run -- PROGRAM` runs a program");
    }
    throw Error(error.what() + ("; see `gleaner " + first + " --help`"));
  }
  if (!app.get_subcommands().empty()) return Exit::kSuccess;
  std::fputs(app.help().c_str(), stderr);
  return Exit::kTrouble;
}

}  // namespace

Exit parse_and_run(std::span<char* const> words) {
  if (words.size() < 2 || std::string_view(words[1]) != "run") return parse(words, {});
  const std::span program = words.subspan(2 + count_run_options(words.subspan(2)));
  words = words.first(words.size() - program.size());
  if (std::string_view(words.back()) == "--") words = words.first(words.size() - 1);
  try {
    return parse(words, program);
  } catch (const Error& error) {
    throw Error(error.what(), std::max(error.status(), Exit::kRunFailed));
  }
}

}  // namespace gleaner::tools
