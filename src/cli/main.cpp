#include <spdlog/spdlog.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <csignal>
#include <iostream>

#include "commands.h"
#include "flags.h"
#include "loaded_model.h"
#include "logging.h"
#include "takt/config/load.h"
#include "takt/core/quote.h"
#include "takt/core/version.h"

namespace takt {
namespace {

constexpr int kExitBadInput = 2;

int exit_code(const Status& status) {
  if (status.ok()) return 0;
  const bool bad_input =
      status.code() == StatusCode::kInvalidArgument || status.code() == StatusCode::kNotFound;
  return bad_input ? kExitBadInput : 1;
}

int report(const Status& status) {
  if (!status.ok()) std::cerr << "takt: " << status.message() << '\n';
  return exit_code(status);
}

// The arguments that `serve` and `config` share, as text: the settings table parses them.
class SettingFlags {
 public:
  explicit SettingFlags(CLI::App& command) : command_(command) {
    command.allow_extras();
    command.add_option("MODEL", model_, "A folder or a Hugging Face id; the same as --model");
    command.add_option("--config", config_path_, "A YAML file of settings, keyed by flag name")
        ->type_name("FILE");
    for (const SettingInfo& setting : describe_settings()) add(setting);
  }

  Result<LoadedSettings> load() const {
    if (const std::vector<std::string> extras = command_.remaining(); !extras.empty()) {
      const std::string& extra = extras.front();
      const std::optional<std::string> nearest = nearest_key(extra);
      return invalid_argument("unknown argument " + quote(extra) +
                              (nearest ? "; did you mean --" + *nearest + "?" : "; see --help"));
    }
    NamedValues flags = flags_;
    if (model_ && command_.count("--model") > 0) {
      return invalid_argument("the model is given twice: as MODEL and as --model");
    }
    if (model_) flags.emplace_back("model", *model_);
    return load_settings(flags, config_path_, process_environment());
  }

 private:
  void add(const SettingInfo& setting) {
    const auto store = [this, key = setting.key](const std::string& value) {
      flags_.emplace_back(key, value);
    };
    command_
        .add_option_function<std::string>("--" + setting.key, store,
                                          setting.help + " Default: " + setting.default_text)
        ->type_name(setting.value_name)
        ->group(setting.group)
        ->multi_option_policy(CLI::MultiOptionPolicy::TakeLast);
  }

  CLI::App& command_;
  std::optional<std::string> model_;
  std::optional<std::string> config_path_;
  NamedValues flags_;
};

void add_client_flags(CLI::App& command, ClientOptions& options) {
  GenerateInput& input = options.input;
  command.add_option("--url", options.url, "The server")->capture_default_str();
  command.add_option("--timeout", options.timeout_seconds, "Give up after this many seconds")
      ->check(CLI::Range(0.0, 1e6));
  command.add_option("--max-tokens", input.max_tokens, "The most tokens to generate")
      ->default_str(input.max_tokens ? std::to_string(*input.max_tokens) : "");
  command.add_option("--min-tokens", input.min_tokens, "Do not stop before this many tokens");
  command.add_option("--temperature", input.temperature, "0 always takes the likeliest token");
  command.add_option("--top-p", input.top_p, "Draw from the likeliest tokens with this total");
  command.add_option("--top-k", input.top_k, "Draw from this many of the likeliest tokens");
  command.add_option("--min-p", input.min_p, "Leave out tokens below this share of the likeliest");
  command.add_option("--seed", input.seed, "Makes the draws repeatable");
  command.add_option("--presence-penalty", input.presence_penalty, "Against tokens already used");
  command.add_option("--frequency-penalty", input.frequency_penalty, "Against tokens often used");
  command.add_option("--repetition-penalty", input.repetition_penalty, "Also counts the prompt");
  command.add_option("--stop", input.stop, "End before this text; may be repeated")
      ->allow_extra_args(false);
  command.add_flag("--ignore-eos", input.ignore_eos, "Go on past the end-of-sequence token");
}

int run_serve(const SettingFlags& flags) {
  const Result<LoadedSettings> loaded = flags.load();
  if (!loaded.ok()) return report(loaded.status());
  start_logging(loaded->settings.log_level, loaded->settings.log_format);
  for (const std::string& warning : loaded->warnings) spdlog::warn("{}", warning);
  // A log reader that goes away must not take the server with it.
  static_cast<void>(std::signal(SIGPIPE, SIG_IGN));
  const Status status = serve(loaded->settings);
  if (!status.ok()) spdlog::error("{}", status.message());
  return exit_code(status);
}

int run_config(const SettingFlags& flags) {
  const Result<LoadedSettings> loaded = flags.load();
  if (!loaded.ok()) return report(loaded.status());
  for (const std::string& warning : loaded->warnings) std::cerr << "takt: " << warning << '\n';
  std::cout << render_settings(*loaded);
  return 0;
}

int run(int argc, char** argv) {
  start_logging(Settings::LogLevel::kInfo, Settings::LogFormat::kText);
  CLI::App app("An inference server for language models.", "takt");
  app.set_version_flag("--version", "takt " + std::string(version()));
  app.require_subcommand(0, 1);

  CLI::App& serve_command = *app.add_subcommand("serve", "Serve a model");
  SettingFlags serve_flags(serve_command);

  CLI::App& complete_command =
      *app.add_subcommand("complete", "Stream a completion from a server, then print its timing");
  ClientOptions complete_options{.input = {.max_tokens = 128}};
  std::string prompt;
  complete_command.add_option("PROMPT", prompt, "The text to continue; - reads standard input")
      ->required();
  add_client_flags(complete_command, complete_options);

  CLI::App& chat_command = *app.add_subcommand("chat", "Talk to a server's model, a line a turn");
  ClientOptions chat_options;
  std::optional<std::string> system;
  chat_command.add_option("--system", system, "The system message");
  add_client_flags(chat_command, chat_options);

  CLI::App& config_command =
      *app.add_subcommand("config", "Check serve's arguments; print each setting and its source");
  SettingFlags config_flags(config_command);

  CLI::App& download_command = *app.add_subcommand(
      "download", "Fetch a model into the Hugging Face cache; print its folder");
  ModelSource source{.on_stale = warn_of_stale_model};
  download_command.add_option("MODEL", source.model, "A Hugging Face id")->required();
  download_command.add_option("--revision", source.revision, "A branch, a tag or a commit")
      ->capture_default_str();

  std::vector<std::string> arguments(argv + std::min(argc, 1), argv + argc);
  if (const std::optional<int> code = run_if_child(arguments)) return *code;
  if (!arguments.empty() && (arguments[0] == "serve" || arguments[0] == "config")) {
    arguments = spell_out_flags(arguments);
  }
  std::ranges::reverse(arguments);  // CLI11 takes them last first
  try {
    app.parse(arguments);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kExitBadInput;
  }
  if (serve_command.parsed()) return run_serve(serve_flags);
  if (config_command.parsed()) return run_config(config_flags);
  if (complete_command.parsed()) return report(complete(complete_options, prompt));
  if (chat_command.parsed()) return report(chat(chat_options, system));
  if (download_command.parsed()) return report(download(source));
  std::cerr << app.help();
  return kExitBadInput;
}

}  // namespace
}  // namespace takt

int main(int argc, char** argv) {
  try {
    return takt::run(argc, argv);
  } catch (const std::exception& error) {
    std::cerr << "takt: " << error.what() << '\n';
    return 1;
  }
}
