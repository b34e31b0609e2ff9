#include <spdlog/spdlog.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <iostream>
#include <list>

#include "command.h"
#include "devices.h"
#include "flags.h"
#include "logging.h"
#include "takt/config/load.h"
#include "takt/core/quote.h"
#include "takt/core/version.h"

namespace takt {
namespace {

constexpr int kExitBadInput = 2;

int exit_code(const Status& status) {
  const bool bad_input =
      status.code() == StatusCode::kInvalidArgument || status.code() == StatusCode::kNotFound;
  return bad_input ? kExitBadInput : 1;
}

// The arguments that name settings, as text: the settings table parses them.
class SettingFlags {
 public:
  explicit SettingFlags(CLI::App& command) : command_(command) {
    command.allow_extras();
    command.add_option("MODEL", model_, "A folder or a Hugging Face id; the same as --model");
    command.add_option("--config", config_path_, "A YAML file of settings, keyed by flag name")
        ->type_name("FILE");
    for (const SettingInfo& setting : describe_settings()) add(setting);
  }

  Result<SettingSources> sources() const {
    if (const std::vector<std::string> extras = command_.remaining(); !extras.empty()) {
      // Without its value, which may be a key.
      const std::string extra = extras.front().substr(0, extras.front().find('='));
      const std::optional<std::string> nearest = nearest_key(extra);
      return invalid_argument("unknown argument " + quote(extra) +
                              (nearest ? "; did you mean --" + *nearest + "?" : "; see --help"));
    }
    NamedValues flags = flags_;
    if (model_ && command_.count("--model") > 0) {
      return invalid_argument("the model is given twice: as MODEL and as --model");
    }
    if (model_) flags.emplace_back("model", *model_);
    return SettingSources{.flags = flags, .config_path = config_path_};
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

// Binds a command to the parser.
class Subcommand {
 public:
  Subcommand(CLI::App& app, Command command)
      : command_(std::move(command)),
        parser_(*app.add_subcommand(command_.name, command_.summary)) {
    for (const Option& option : command_.options) add(option);
    if (command_.takes_settings) settings_.emplace(parser_);
  }

  bool chosen() const { return parser_.parsed(); }
  bool spells_settings(const std::string& name) const { return settings_ && name == command_.name; }

  // Returns the exit code.
  int run() const {
    const Status status = take_options_and_run();
    if (status.ok()) return 0;
    if (command_.logs_faults) {
      spdlog::error("{}", status.message());
    } else {
      std::cerr << "takt: " << status.message() << '\n';
    }
    return exit_code(status);
  }

 private:
  Status take_options_and_run() const {
    for (size_t i = 0; i < parsed_.size(); ++i) {
      const Option& option = command_.options[i];
      for (const std::string& value : parsed_[i]->results()) {
        if (const Status taken = option.take(value); !taken.ok()) return taken.within(option.name);
      }
    }
    SettingSources sources;
    if (settings_) {
      TAKT_ASSIGN_OR_RETURN(sources, settings_->sources());
    }
    return command_.run(sources);
  }

  void add(const Option& option) {
    CLI::Option* added = nullptr;
    if (option.value_name.empty()) {
      added = parser_.add_flag(option.name, option.help)->disable_flag_override();
    } else {
      added = parser_.add_option(option.name, option.help)->type_name(option.value_name);
      added->type_size(option.values);
      if (option.name.starts_with('-')) added->take_all();
    }
    parsed_.push_back(added->required(option.required)->group(option.group));
  }

  const Command command_;
  CLI::App& parser_;
  std::vector<const CLI::Option*> parsed_;  // one for each of the command's options
  std::optional<SettingFlags> settings_;
};

int run(int argc, char** argv) {
  start_logging(Settings::LogLevel::kInfo, Settings::LogFormat::kText);
  CLI::App app("An inference server for language models.", "takt");
  app.set_version_flag("--version", "takt " + std::string(version()));
  app.require_subcommand(0, 1);

  std::list<Subcommand> commands;  // the parser points into them
  for (const auto make : {serve_command, complete_command, chat_command, config_command,
                          download_command, explain_command, bench_command, plan_command}) {
    commands.emplace_back(app, make());
  }

  std::vector<std::string> arguments(argv + std::min(argc, 1), argv + argc);
  if (const std::optional<int> code = run_if_child(arguments)) return *code;
  for (const Subcommand& command : commands) {
    if (!arguments.empty() && command.spells_settings(arguments[0])) {
      arguments = spell_out_flags(arguments);
    }
  }
  std::ranges::reverse(arguments);  // CLI11 takes them last first
  try {
    app.parse(arguments);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kExitBadInput;
  }
  for (const Subcommand& command : commands) {
    if (command.chosen()) return command.run();
  }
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
