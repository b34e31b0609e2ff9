#include "takt/config/load.h"

#include <unistd.h>

#include <algorithm>
#include <map>

#include "file.h"
#include "table.h"
#include "takt/config/values.h"
#include "takt/core/quote.h"

namespace takt {
namespace {

using config::Entry;
using config::table;
using config::variable_name;

constexpr std::string_view kVersionKey = "config-version";
constexpr int kConfigVersion = 1;
constexpr std::string_view kVariablePrefix = "TAKT_";

std::string with_dashes(std::string_view name) {
  std::string key(name);
  std::ranges::replace(key, '_', '-');
  return key;
}

std::optional<size_t> find_row(std::string_view key) {
  for (size_t row = 0; row < table().size(); ++row) {
    if (table()[row].info.key == key) return row;
  }
  return std::nullopt;
}

// Insertions, deletions, replacements and swaps of neighbours.
size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::vector<size_t>> cost(a.size() + 1, std::vector<size_t>(b.size() + 1));
  for (size_t i = 0; i <= a.size(); ++i) {
    for (size_t j = 0; j <= b.size(); ++j) {
      if (i == 0 || j == 0) {
        cost[i][j] = i + j;
        continue;
      }
      cost[i][j] = std::min({cost[i - 1][j] + 1, cost[i][j - 1] + 1,
                             cost[i - 1][j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1)});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1]) {
        cost[i][j] = std::min(cost[i][j], cost[i - 2][j - 2] + 1);
      }
    }
  }
  return cost[a.size()][b.size()];
}

Status unknown_key(std::string_view key) {
  if (key.find_first_of(":=") != std::string_view::npos) {
    return invalid_argument("expected `key: value`, with a space after the colon");
  }
  std::optional<std::string> nearest = nearest_key(key);
  if (edit_distance(key.substr(0, 2 * kVersionKey.size()), kVersionKey) <= 3) nearest = kVersionKey;
  return invalid_argument(
      config::show_name(key) + " is not a setting; " +
      (nearest ? "did you mean " + *nearest + "?" : "`takt serve --help` lists them"));
}

Status assign(size_t row, std::string_view text, std::string source, LoadedSettings& loaded) {
  text = config::trim(text);
  if (!table()[row].assign(text, loaded.settings)) {
    const SettingInfo& info = table()[row].info;
    // A URL may hold a password, and YAML joins an indented "api-key ..." to the line above.
    const bool hidden = info.is_secret || info.value_name.starts_with("URL") ||
                        config::lower_case(text).find("key") != std::string::npos;
    return invalid_argument(source + ": " + info.key + " must be " + info.accepts +
                            (hidden ? "" : ", not " + quote(text)));
  }
  loaded.sources[row] = std::move(source);
  return {};
}

Status check_version(const Entry& entry) {
  const auto version = config::parse_integer(entry.text);
  if (version == kConfigVersion) return {};
  const std::string known = std::to_string(kConfigVersion);
  if (version > kConfigVersion) {
    return invalid_argument("config-version " + entry.text +
                            " is for a newer takt; this one reads version " + known);
  }
  return invalid_argument("config-version must be " + known + ", not " + quote(entry.text));
}

Status apply_file(const std::string& path, LoadedSettings& loaded) {
  TAKT_ASSIGN_OR_RETURN(const std::vector<Entry> entries, config::read_entries(path));
  // The version comes first, since it explains any key that this build does not know.
  for (const Entry& entry : entries) {
    if (with_dashes(entry.key) == kVersionKey) {
      TAKT_RETURN_IF_ERROR(check_version(entry).within(entry.where));
    }
  }
  std::map<std::string, std::string> seen_at;
  for (const Entry& entry : entries) {
    const auto fault = [&](const std::string& message) {
      return invalid_argument(config::show_name(entry.key) + message).within(entry.where);
    };
    const std::string key = with_dashes(config::trim(entry.key));
    if (const auto [first, is_new] = seen_at.emplace(key, entry.where); !is_new) {
      return fault(" is already set at " + first->second);
    }
    if (key == kVersionKey) continue;
    if (entry.shape == Entry::Shape::kNested) {
      return fault(" has a nested value, but the file is flat: one `key: value` a line");
    }
    const auto row = find_row(key);
    if (!row) return unknown_key(entry.key).within(entry.where);
    if (entry.shape == Entry::Shape::kNull) {
      if (!table()[*row].is_guard) continue;
      return fault(
          " has no value. Put one with '#' or '&' in single quotes; to go without, write none");
    }
    if (entry.shape == Entry::Shape::kList && !table()[*row].is_list) {
      return fault(" takes one value, not a list");
    }
    TAKT_RETURN_IF_ERROR(assign(*row, entry.text, entry.where, loaded));
  }
  return {};
}

// For a Service named takt or takt-anything, Kubernetes gives every pod in the namespace
// NAME_PORT=tcp://..., NAME_SERVICE_HOST, NAME_SERVICE_PORT* and NAME_PORT_8000_TCP*.
bool is_from_kubernetes(std::string_view name, std::string_view value) {
  const auto has = [&](std::string_view part) { return name.find(part) != std::string_view::npos; };
  if (name.ends_with("_PORT") && (value.starts_with("tcp://") || value.starts_with("udp://") ||
                                  value.starts_with("sctp://"))) {
    return true;
  }
  return name.ends_with("_SERVICE_HOST") || has("_SERVICE_PORT") ||
         (has("_PORT_") && (has("_TCP") || has("_UDP") || has("_SCTP")));
}

bool is_for_development(std::string_view name) {
  return name.starts_with("TAKT_TEST_") || name.starts_with("TAKT_EMULATOR_") ||
         name == "TAKT_BUILD_DIR" || name == "TAKT_CUDA";
}

Status apply_environment(const NamedValues& environment, LoadedSettings& loaded) {
  for (const auto& [name, value] : environment) {
    if (!name.starts_with(kVariablePrefix) || is_from_kubernetes(name, value) ||
        is_for_development(name)) {
      continue;
    }
    const std::string key = with_dashes(config::lower_case(name.substr(kVariablePrefix.size())));
    const auto row = find_row(key);
    // An empty variable is unset: Compose and Helm make one out of a missing value.
    if (config::trim(value).empty()) {
      if (row && table()[*row].is_guard)
        loaded.warnings.push_back(name + " is empty, and is ignored");
      continue;
    }
    if (row && name == variable_name(key)) {
      TAKT_RETURN_IF_ERROR(assign(*row, value, name, loaded));
      continue;
    }
    // Without the value, which may be a secret.
    std::string warning = "the variable " + quote(name) + " is not a setting and is ignored";
    if (const auto nearest = nearest_key(key)) {
      warning += "; did you mean " + variable_name(*nearest) + "?";
    }
    loaded.warnings.push_back(std::move(warning));
  }
  return {};
}

Status apply_flags(const NamedValues& flags, LoadedSettings& loaded) {
  for (const auto& [name, value] : flags) {
    const std::string key = with_dashes(name);
    const auto row = find_row(key);
    if (!row) return unknown_key(name);
    TAKT_RETURN_IF_ERROR(assign(*row, value, "--" + key, loaded));
  }
  return {};
}

// No shell has seen a path that came from the file.
void expand_home(const NamedValues& environment, std::string& path) {
  if (!path.starts_with("~/")) return;
  const auto home = std::ranges::find(environment, "HOME", &NamedValues::value_type::first);
  if (home != environment.end() && config::is_printable(home->second)) {
    path.replace(0, 1, home->second);
  }
}

// What no setting can check by itself.
Status check_together(const LoadedSettings& loaded) {
  const Settings& settings = loaded.settings;
  const auto with_source = [&](const std::string& key) {
    return key + " (" + loaded.sources[find_row(key).value()] + ")";
  };
  if (settings.port != 0 && settings.port == settings.grpc_port) {
    return invalid_argument(with_source("port") + " and " + with_source("grpc-port") +
                            " are both " + std::to_string(settings.port) + ", and must differ");
  }
  if (settings.tls_cert.has_value() != settings.tls_key.has_value()) {
    return invalid_argument(with_source("tls-cert") + " and " + with_source("tls-key") +
                            " must be set together");
  }
  const auto check_differ = [&](const std::string& a, const std::string& b) -> Status {
    const auto key_of = [&](const std::string& key) {
      if (key == "api-key") return settings.api_key;
      return key == "admin-key" ? settings.admin_key : settings.prefill_key;
    };
    if (!key_of(a) || key_of(a) != key_of(b)) return {};
    return invalid_argument(with_source(a) + " and " + with_source(b) + " must differ");
  };
  TAKT_RETURN_IF_ERROR(check_differ("api-key", "admin-key"));
  TAKT_RETURN_IF_ERROR(check_differ("api-key", "prefill-key"));
  TAKT_RETURN_IF_ERROR(check_differ("admin-key", "prefill-key"));
  if (!settings.prefill_servers.empty() && !settings.prefill_key) {
    return invalid_argument(with_source("prefill-servers") + " needs prefill-key");
  }
  const auto check_ceiling = [&](const std::string& key, std::optional<int32_t> limit,
                                 std::optional<int32_t> ceiling) -> Status {
    if (!limit || !ceiling || *limit <= *ceiling) return {};
    return invalid_argument(with_source(key) + " is " + std::to_string(*limit) + ", but " +
                            with_source(key + "-ceiling") + " is " + std::to_string(*ceiling));
  };
  TAKT_RETURN_IF_ERROR(
      check_ceiling("max-num-seqs", settings.max_num_seqs, settings.max_num_seqs_ceiling));
  return check_ceiling("max-num-batched-tokens", settings.max_num_batched_tokens,
                       settings.max_num_batched_tokens_ceiling);
}

}  // namespace

std::string config::variable_name(std::string_view key) {
  std::string name(kVariablePrefix);
  for (const char c : key) {
    name += c == '-' ? '_' : static_cast<char>(c >= 'a' && c <= 'z' ? c - 'a' + 'A' : c);
  }
  return name;
}

std::vector<SettingInfo> describe_settings() {
  std::vector<SettingInfo> infos;
  for (const config::Row& row : table()) infos.push_back(row.info);
  return infos;
}

std::optional<std::string> nearest_key(std::string_view misspelt) {
  constexpr size_t kMaxLength = 64;
  misspelt.remove_prefix(std::min(misspelt.find_first_not_of('-'), misspelt.size()));
  const std::string word =
      with_dashes(config::lower_case(misspelt.substr(0, std::min(misspelt.find('='), kMaxLength))));
  std::optional<std::string> nearest;
  double least = 0.5;  // the share of letters that differ
  for (const config::Row& row : table()) {
    const std::string& key = row.info.key;
    double difference = static_cast<double>(edit_distance(word, key)) /
                        static_cast<double>(std::max(word.size(), key.size()));
    // Leaving words out ("ttft") is a smaller slip than its length suggests.
    if (word.size() >= 4 && key.find(word) != std::string::npos) difference /= 2;
    if (difference < least) {
      least = difference;
      nearest = key;
    }
  }
  return nearest;
}

NamedValues process_environment() {
  NamedValues environment;
  for (char* const* entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    if (const size_t equals = text.find('='); equals != std::string_view::npos) {
      environment.emplace_back(text.substr(0, equals), text.substr(equals + 1));
    }
  }
  return environment;
}

Result<LoadedSettings> load_settings(const NamedValues& flags,
                                     const std::optional<std::string>& config_path,
                                     const NamedValues& environment) {
  LoadedSettings loaded;
  loaded.sources.assign(table().size(), "default");
  if (config_path) TAKT_RETURN_IF_ERROR(apply_file(*config_path, loaded));
  loaded.in_file = loaded.settings;
  TAKT_RETURN_IF_ERROR(apply_environment(environment, loaded));
  TAKT_RETURN_IF_ERROR(apply_flags(flags, loaded));
  TAKT_RETURN_IF_ERROR(check_together(loaded));
  Settings& settings = loaded.settings;
  expand_home(environment, settings.model);
  expand_home(environment, settings.hardware);
  for (auto* path :
       {&settings.chat_template, &settings.gemm_table, &settings.tenants, &settings.tls_cert,
        &settings.tls_key, &settings.request_log, &settings.prefill_ca_cert}) {
    if (*path) expand_home(environment, **path);
  }
  return loaded;
}

std::string render_settings(const LoadedSettings& loaded) {
  constexpr size_t kCommentColumn = 44;
  std::string text = std::string(kVersionKey) + ": " + std::to_string(kConfigVersion) + "\n";
  for (size_t i = 0; i < table().size(); ++i) {
    const config::Row& row = table()[i];
    if (i == 0 || row.info.group != table()[i - 1].info.group) {
      text += "\n# " + row.info.group + "\n";
    }
    std::string line = row.info.key + ": " + row.format(loaded.settings);
    line.resize(std::max(line.size() + 2, kCommentColumn), ' ');
    text += line + "# " + loaded.sources[i] + "\n";
  }
  return text;
}

}  // namespace takt
