// Reloads, the tenants file and URLs.

#include <gtest/gtest.h>

#include <filesystem>

#include "takt/config/access.h"
#include "takt/config/reload.h"
#include "takt/core/endpoint.h"
#include "tests/support/must.h"
#include "tests/support/temporary_folder.h"

namespace takt {
namespace {

using Texts = std::vector<std::string>;

class Operating : public testing::Test {
 protected:
  std::string path() const { return folder.path() / "a.yaml"; }

  LoadedSettings load(const std::string& text, const NamedValues& flags = {}) {
    folder.write("a.yaml", text);
    return must(load_settings(flags, path(), {{"TAKT_MAX_QUEUE_TIME", "1s"}}));
  }

  Result<AccessConfig> tenants(const std::string& text) {
    folder.write("a.yaml", text);
    return load_access({.admin_key = "s3cret-admin", .tenants = path()});
  }

  TemporaryFolder folder;
  Ceilings ceilings{.seqs = 512, .batched_tokens = 2048};
};

TEST_F(Operating, AReloadTakesTheLiveSettingsAndNamesTheRest) {
  const NamedValues flags = {{"max-output-tokens", "9"}};
  const LoadedSettings running = load("max-num-seqs: 4\napi-key: a\nttft-target: 1s", flags);
  const LoadedSettings edited = load(
      "max-num-seqs: 512\napi-key: b\nport: 1\nmax-output-tokens: 5\nmax-queue-time: 2s", flags);
  const Reload reload = must(plan_reload(running, edited, ceilings));
  EXPECT_EQ(reload.changed, (Texts{"max-num-seqs 4 -> 512", "ttft-target 1s -> none"}));
  EXPECT_EQ(reload.needs_restart, (Texts{"port", "api-key"}));
  EXPECT_EQ(reload.masked, (Texts{"max-queue-time is set by TAKT_MAX_QUEUE_TIME",
                                  "max-output-tokens is set by --max-output-tokens"}));
  Settings expected = running.settings;
  expected.max_num_seqs = 512;
  expected.ttft_target.reset();
  EXPECT_EQ(reload.next.settings, expected);

  const Reload again = must(plan_reload(reload.next, edited, ceilings));
  EXPECT_TRUE(again.changed.empty() && again.masked.empty());
  EXPECT_EQ(again.needs_restart, reload.needs_restart);
}

TEST_F(Operating, AReloadCannotPassTheCeilingsItStartedWith) {
  for (const char* text : {"max-num-seqs: 513", "max-num-batched-tokens: 2049",
                           "max-num-seqs: 513\nmax-num-seqs-ceiling: 600"}) {
    const Status fault = plan_reload(load(""), load(text), ceilings).status();
    EXPECT_NE(fault.message().find("-ceiling is "), std::string::npos) << text;
  }
}

TEST_F(Operating, AWatchWaitsForTheWriterAndReportsOnce) {
  folder.write("a.yaml", "a");
  FileWatch watch(path());
  EXPECT_FALSE(watch.poll());
  for (const char* text : {"", "bb"}) {
    folder.write("a.yaml", text);
    EXPECT_FALSE(watch.poll());
    EXPECT_EQ(watch.emptied(), *text == 0);
  }
  EXPECT_TRUE(watch.poll());
  EXPECT_FALSE(watch.poll());
  std::filesystem::remove(path());
  EXPECT_FALSE(watch.poll());
  EXPECT_TRUE(watch.poll());
  EXPECT_TRUE(FileWatch("/dev/null").is_special());
}

TEST_F(Operating, ReadsTenantsAsPeopleSaveThem) {
  const std::vector<Tenant> expected = {{.name = "a",
                                         .keys = {"0123", "k2"},
                                         .max_concurrent_requests = 8,
                                         .min_priority = -5,
                                         .weight = 0.5},
                                        {.name = "é b", .keys = {"k3"}}};
  for (const char* text : {
           "version: 1\ntenants:\n  - name: a\n    keys: [0123, k2]\n    max-concurrent-requests: "
           "8\n"
           "    min-priority: -5\n    weight: 0.5\n  - name: é b\n    keys: k3\n",
           "\xef\xbb\xbftenants:\r\n- name:\ta\r\n  keys:\r\n  - '0123'\r\n  - k2\r\n"
           "  max_concurrent_requests: \"8\"\r\n  min_priority: -5\r\n  weight: '0.5'\r\n"
           "- {name: é b, keys: [k3], weight: null}",
       }) {
    EXPECT_EQ(must(tenants(text)).tenants, expected) << text;
  }
  EXPECT_TRUE(must(tenants("tenants: []")).needs_key());
  EXPECT_EQ(must(load_access({.tenants = "../examples/tenants.yaml"})).tenants.value().size(), 2);
}

TEST_F(Operating, ABadTenantsFileGivesTheLineAndNeverAKey) {
  const std::string first = "tenants:\n- {name: a, keys: s3cret}\n";
  const NamedValues cases = {
      {"", ":1: expected one of these fields: version, tenants"},
      {"s3cret: a", ":1: expected one of"},
      {"version: 1", ":1: tenants must be a list"},
      {"future: 1\nversion: 2", ":2: version must be 1"},
      {first + "- s3cret2", ":3: expected one of these fields: name, keys"},
      {first + "- {name: b, keys: [x, s3cret]}", ":3: this key is the same as the one at "},
      {first + "- {name: b, keys: s3cret-admin}", ":3: this key is the same as admin-key"},
      {first + "- {name: b, keys: s3cret x}", ":3: a key is 1 to 512"},
      {first + "- {name: b, keys: {s3cret2: x}}", ":3: a key is 1 to 512"},
      {first + "- {name: b, keys: []}", ":3: a tenant needs keys"},
      {first + "- {keys: x}", ":3: a tenant needs a name"},
      {first + "- {name: a, keys: x}", ":3: this name is another tenant's"},
      {first + "- {name: default, keys: x}", ":3: this name is another tenant's"},
      {first + "- {name: b, keys: x, keys: y}", ":3: keys is already set"},
      {first + "- {name: b, keys: x, weight: 0}", ":3: weight must be a number from 0.001"},
      {first + "- {name: b, keys: x, max-concurrent-requests: 0}",
       ":3: max-concurrent-requests must"},
      {first + "- {name: b, keys: x, min-priority: 4294967297}", ":3: min-priority must"},
      {first + "- {name: b, keys: *s3cret}", ":3: not valid YAML"},
      {std::string(100'000, '['), ":1: not valid YAML"},
  };
  for (const auto& [text, message] : cases) {
    const std::string fault = tenants(text).status().message();
    EXPECT_TRUE(fault.starts_with(path() + message)) << fault << "\nexpected " << message;
    EXPECT_EQ(fault.find("s3cret"), std::string::npos) << fault;
  }
}

TEST(Url, HasASchemeAHostAndAPort) {
  const NamedValues cases = {{"a", "grpc a:50051"},
                             {"a.b:1", "grpc a.b:1"},
                             {"grpcs://[::1]/", "grpc+tls [::1]:50051"},
                             {"http://[::1]:8/a/v1/", "http [::1]:8/a/v1"},
                             {"https://a", "http+tls a:443"}};
  for (const auto& [text, parts] : cases) {
    const ServerUrl url = must(parse_url(text));
    EXPECT_EQ(std::string(url.grpc ? "grpc" : "http") + (url.tls ? "+tls " : " ") +
                  url.authority() + url.path,
              parts);
  }
  for (const char* text : {"", "ftp://a", "grpc://a/b", "http://", "http://a:", "http://a:65536",
                           "http://::1", "http://a b", "http://a/b\r\n", "http://u:p@a"}) {
    EXPECT_EQ(parse_url(text).status().code(), StatusCode::kInvalidArgument) << text;
  }
}

}  // namespace
}  // namespace takt
