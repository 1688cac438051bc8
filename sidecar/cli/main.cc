#include <algorithm>

#include "sidecar/api/http/jobs.h"
#include "sidecar/cli/grammar.h"
#include "sidecar/cli/help.h"

namespace varve::cli {
namespace {

constexpr int kWrongCall = 2;

int run(std::vector<std::string> words, Arguments& arguments) {
  const bool passes_on = !words.empty() && (words[0] == "init" || words[0] == "psql");
  if (const auto dashes = std::find(words.begin(), words.end(), "--");
      passes_on && dashes != words.end()) {
    arguments.passed_on.assign(dashes + 1, words.end());
    words.erase(dashes, words.end());
  }

  CLI::App app;
  define_commands(app, arguments);
  // For the build and for shells, and so unlisted.
  if (words == std::vector<std::string>{"--manual"}) {
    print_manual(app);
    return 0;
  }
  if (words.size() > 1 && words[0] == "--complete") {
    print_completions(app, {words.begin() + 1, words.end()});
    return 0;
  }

  try {
    app.parse(std::vector(words.rbegin(), words.rend()));
  } catch (const CLI::ParseError& error) {
    const std::string hint = error.get_exit_code() == 0 ? "" : misspelt_command(app, words);
    if (hint.empty()) return app.exit(error) == 0 ? 0 : kWrongCall;
    fmt::print(stderr, "{}\n", hint);
    return kWrongCall;
  }
  if (!app.get_subcommands().empty()) return arguments.exit_status;
  fmt::print(stderr, "{}", app.help());
  return kWrongCall;
}

}  // namespace
}  // namespace varve::cli

int main(int argc, char** argv) {
  varve::cli::Arguments arguments;
  const bool tells_code = argc > 1 && argv[1] == varve::api::kTellCodeFlag;
  try {
    return varve::cli::run({argv + (tells_code ? 2 : 1), argv + argc}, arguments);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "varve: %s\n", error.what());
    const auto* ours = dynamic_cast<const varve::Error*>(&error);
    if (ours != nullptr && !ours->hint().empty()) {
      std::fprintf(stderr, "hint: %s\n", ours->hint().c_str());
    }
    if (!tells_code) return arguments.failure_status;
    return varve::api::kCodeStatusBase +
           static_cast<int>(ours != nullptr ? ours->code() : varve::Code::kInternal);
  }
}
