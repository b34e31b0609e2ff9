#include "takt/config/access.h"

#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <map>
#include <set>
#include <sstream>

#include "file.h"
#include "takt/config/settings.h"
#include "takt/config/values.h"

namespace takt {
namespace {

constexpr size_t kMaxKeys = 10'000;  // each request is compared with every one
constexpr int kMillion = 1'000'000;

using Fields = std::map<std::string, YAML::Node>;

bool is_name(std::string_view text) {
  constexpr size_t kMaxBytes = 64;
  return !text.empty() && text.size() <= kMaxBytes && config::is_printable(text);
}

// No message quotes the file: a key may be wherever its author thought that it goes.
class TenantsReader {
 public:
  TenantsReader(std::string name, const Settings& settings) : name_(std::move(name)) {
    if (settings.api_key) holders_[*settings.api_key] = "api-key";
    if (settings.admin_key) holders_[*settings.admin_key] = "admin-key";
    if (settings.prefill_key) holders_[*settings.prefill_key] = "prefill-key";
  }

  Result<std::vector<Tenant>> read(const std::string& bytes) {
    try {
      return read_document(YAML::Load(bytes));
    } catch (const YAML::Exception& error) {
      return invalid_argument(where(error.mark) +
                              ": not valid YAML. Use ordinary spaces, to indent and after a colon, "
                              "and put a key with "
                              "punctuation in single quotes");
    }
  }

 private:
  std::string where(const YAML::Mark& mark) const {
    return name_ + ":" + std::to_string(std::max(mark.line, 0) + 1);
  }

  Status fault(const YAML::Node& node, const std::string& message) const {
    return invalid_argument(message).within(where(node.Mark()));
  }

  Result<std::vector<Tenant>> read_document(const YAML::Node& root) {
    // The version comes first, since it explains any field that this build does not know.
    if (root.IsMap() && root["version"] && config::parse_integer(root["version"].Scalar()) != 1) {
      return fault(root["version"], "version must be 1, the only one that this takt reads");
    }
    TAKT_ASSIGN_OR_RETURN(Fields fields, read_fields(root, {"version", "tenants"}));
    if (!fields["tenants"].IsSequence()) {
      return fault(root, "tenants must be a list; [] is one with no tenant");
    }
    std::vector<Tenant> tenants;
    std::set<std::string> names = {"default"};
    for (const YAML::Node& entry : fields["tenants"]) {
      TAKT_ASSIGN_OR_RETURN(Tenant tenant, read_tenant(entry));
      if (!names.insert(tenant.name).second) {
        return fault(entry, "this name is another tenant's, or is `default`, which is api-key's");
      }
      tenants.push_back(std::move(tenant));
    }
    return tenants;
  }

  // Leaves out those that are null.
  Result<Fields> read_fields(const YAML::Node& map, const std::vector<std::string>& known) const {
    std::string expected = "expected one of these fields:";
    for (const std::string& name : known)
      expected += " " + name + (name == known.back() ? "" : ",");
    if (!map.IsMap()) return fault(map, expected);
    Fields fields;
    std::set<std::string> seen;
    for (const auto& field : map) {
      std::string name(config::trim(field.first.Scalar()));
      std::ranges::replace(name, '_', '-');
      if (std::ranges::count(known, name) == 0) return fault(field.first, expected);
      if (!seen.insert(name).second) return fault(field.first, name + " is already set");
      if (!field.second.IsNull()) fields.emplace(name, field.second);
    }
    return fields;
  }

  template <typename Value, typename Target>
  Status read_number(const Fields& fields, const std::string& name,
                     std::optional<Value> (*parse)(std::string_view),
                     std::type_identity_t<Value> least, Target& target) const {
    const auto found = fields.find(name);
    if (found == fields.end()) return {};
    const std::optional<Value> value = parse(config::trim(found->second.Scalar()));
    if (!value || *value < least || *value > kMillion) {
      std::ostringstream range;
      range << (std::is_integral_v<Value> ? "a whole number" : "a number") << " from " << least
            << " to " << kMillion;
      return fault(found->second, name + " must be " + range.str());
    }
    target = *value;
    return {};
  }

  Result<Tenant> read_tenant(const YAML::Node& entry) {
    TAKT_ASSIGN_OR_RETURN(
        Fields fields,
        read_fields(entry, {"name", "keys", "max-concurrent-requests", "min-priority", "weight"}));
    Tenant tenant{.name = std::string(config::trim(fields["name"].Scalar()))};
    if (!is_name(tenant.name))
      return fault(entry, "a tenant needs a name of 1 to 64 printable bytes");
    if (fields["keys"].IsSequence()) {
      for (const YAML::Node& key : fields["keys"]) TAKT_RETURN_IF_ERROR(add_key(key, tenant));
    } else if (!fields["keys"].IsNull()) {
      TAKT_RETURN_IF_ERROR(add_key(fields["keys"], tenant));
    }
    if (tenant.keys.empty()) return fault(entry, "a tenant needs keys: one, or a list");
    TAKT_RETURN_IF_ERROR(read_number(fields, "max-concurrent-requests", config::parse_integer, 1,
                                     tenant.max_concurrent_requests));
    TAKT_RETURN_IF_ERROR(
        read_number(fields, "min-priority", config::parse_integer, -kMillion, tenant.min_priority));
    TAKT_RETURN_IF_ERROR(read_number(fields, "weight", config::parse_number, 0.001, tenant.weight));
    return tenant;
  }

  Status add_key(const YAML::Node& node, Tenant& tenant) {
    const std::string key(config::trim(node.Scalar()));
    if (!config::is_key(key)) return fault(node, "a key is " + std::string(config::kKeyAccepts));
    const auto [holder, is_new] = holders_.emplace(key, "the one at " + where(node.Mark()));
    if (!is_new) return fault(node, "this key is the same as " + holder->second);
    if (holders_.size() > kMaxKeys) {
      return fault(node, "there are more than " + std::to_string(kMaxKeys) + " keys");
    }
    tenant.keys.push_back(key);
    return {};
  }

  std::string name_;
  std::map<std::string, std::string> holders_;  // where each key was first given
};

}  // namespace

Result<AccessConfig> load_access(const Settings& settings) {
  AccessConfig access{.api_key = settings.api_key, .admin_key = settings.admin_key};
  if (settings.prefill_servers.empty()) access.prefill_key = settings.prefill_key;
  if (!settings.tenants) return access;
  const Result<std::string> bytes = config::read_bytes(*settings.tenants, "tenants");
  if (!bytes.ok()) return bytes.status().within(*settings.tenants);
  TAKT_ASSIGN_OR_RETURN(access.tenants, TenantsReader(*settings.tenants, settings).read(*bytes));
  return access;
}

}  // namespace takt
