#include "takt/hub/hub.h"

#include <fcntl.h>
#include <gtest/gtest.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <future>
#include <random>
#include <sstream>

#include "tests/hub/mock_hub.h"

namespace takt {
namespace {

namespace fs = std::filesystem;
using Request = MockHub::Request;
using Reply = MockHub::Reply;
using Strings = std::vector<std::string>;
using enum StatusCode;

const std::string kFirst(40, 'a');
const std::string kSecond(40, 'b');
const std::string kWeights = "model.safetensors";

std::string read_file(const fs::path& path) {
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  return text.str();
}

void write_file(const fs::path& path, const std::string& text) {
  fs::create_directories(path.parent_path());
  std::ofstream(path) << text;
}

std::string noise(unsigned seed) {
  std::mt19937 random(seed);
  std::string bytes(100'000, '\0');
  for (char& byte : bytes) byte = static_cast<char>(random());
  return bytes;
}

// The mock's threads never read the environment.
void set(const char* name, const std::string& value) {
  setenv(name, value.c_str(), 1);  // NOLINT(concurrency-mt-unsafe)
}

void expect_error(const Result<fs::path>& result, StatusCode code, const std::string& words) {
  EXPECT_EQ(result.status().code(), code) << result.status().message();
  EXPECT_NE(result.status().message().find(words), std::string::npos) << result.status().message();
  EXPECT_EQ(result.status().message().find("secret"), std::string::npos);
}

class Hub : public testing::Test {
 protected:
  Hub() {
    clearenv();  // NOLINT(concurrency-mt-unsafe): see set()
    set("HOME", root);
    set("HF_ENDPOINT", hub.endpoint() + "/");
    hub.publish(kFirst, files);
  }

  void TearDown() override { fs::remove_all(root); }

  static Result<fs::path> resolve(const Progress& progress = {}) {
    return resolve_model({"acme/tiny"}, progress);
  }

  void expect_whole(const Result<fs::path>& folder, const std::string& commit = kFirst) {
    ASSERT_TRUE(folder.ok()) << folder.status().message();
    EXPECT_EQ(*folder, model / "snapshots" / commit);
    for (const auto& [name, bytes] : files) EXPECT_TRUE(read_file(*folder / name) == bytes) << name;
  }

  // The Range header of each download from the CDN.
  Strings cdn_ranges() {
    Strings ranges;
    for (const Request& request : hub.take_requests()) {
      if (request.to_cdn) ranges.push_back(request.range);
    }
    return ranges;
  }

  void tamper_with_cdn(int times, const std::function<void(Reply&)>& change) {
    hub.tamper([times, change](const Request& request, Reply& reply) mutable {
      if (request.to_cdn && times-- > 0) change(reply);
    });
  }

  void set_header(const std::string& name, const std::string& value) {
    hub.tamper([name, value](const Request&, Reply& reply) { reply.headers[name] = value; });
  }

  void answer_always(const Reply& fixed) {
    hub.tamper([fixed](const Request&, Reply& reply) { reply = fixed; });
  }

  fs::path blob() { return model / "blobs" / sha256_hex(files[kWeights]); }
  fs::path incomplete() { return blob() += ".incomplete"; }

  static inline const fs::path root =
      fs::temp_directory_path() / ("takt-hub-" + std::to_string(getpid()));
  fs::path cache = root / ".cache/huggingface/hub";
  fs::path model = cache / "models--acme--tiny";
  MockHub::Files files = {{"config.json", R"({"a": 1})"},
                          {"generation_config.json", ""},
                          {"tokenizer.json", R"({"b": 2})"},
                          {kWeights, noise(1)}};
  MockHub hub;
};

TEST_F(Hub, PathsNeverReachTheHub) {
  write_file(root / "folder/config.json", "{}");
  EXPECT_EQ(*resolve_model({root / "folder"}, {}), root / "folder");
  expect_error(resolve_model({root / "folder/config.json"}, {}), kInvalidArgument, "is a file");
  for (const char* path :
       {"", "/no/such", "./no", "../no", "~/no", "a/b/c", "a/", "a/..", "a--b", "a/b?c", "a b"}) {
    expect_error(resolve_model({path}, {}), kNotFound, "no such folder");
  }
  for (const char* revision : {"", "..", "../x", "/x", "a//b", "a/../../b", "a\nb"}) {
    expect_error(resolve_model({"acme/tiny", revision}, {}), kInvalidArgument, "revision");
  }
  EXPECT_TRUE(hub.take_requests().empty());
}

TEST_F(Hub, DownloadsWhatIsNeededIntoTheStandardLayout) {
  MockHub::Files offered = files;
  offered["pytorch_model.bin"] = offered["other.safetensors"] = "unwanted";
  hub.publish(kFirst, offered);
  std::map<std::string, std::pair<int64_t, int64_t>> reports;
  expect_whole(resolve([&reports](std::string_view what, int64_t done, int64_t total) {
    reports[std::string(what)] = {done, total};
    return true;
  }));
  EXPECT_EQ(reports[kWeights], (std::pair<int64_t, int64_t>{100'000, 100'000}));
  const fs::path snapshot = model / "snapshots" / kFirst;
  EXPECT_EQ(read_file(model / "refs/main"), kFirst);
  EXPECT_EQ(fs::read_symlink(snapshot / kWeights), "../../blobs" / blob().filename());
  EXPECT_TRUE(fs::exists(model / ".no_exist" / kFirst / "chat_template.jinja"));
  for (const fs::path& folder : {snapshot, model / "blobs"}) {
    EXPECT_EQ(std::distance(fs::directory_iterator(folder), {}), files.size()) << folder;
  }
}

TEST_F(Hub, DownloadsTheShardsThatTheIndexNames) {
  files.erase(kWeights);
  files["model.safetensors.index.json"] =
      R"({"weight_map": {"a": "1.safetensors", "b": "2.safetensors", "c": "1.safetensors"}})";
  files["1.safetensors"] = noise(1);
  hub.publish(kFirst, files);
  expect_error(resolve(), kNotFound, "2.safetensors");
  files["2.safetensors"] = noise(2);
  hub.publish(kSecond, files);
  expect_whole(resolve(), kSecond);
  EXPECT_EQ(cdn_ranges().size(), 2);

  set("HF_HUB_OFFLINE", "1");
  expect_whole(resolve(), kSecond);
  fs::remove(model / "blobs" / sha256_hex(noise(2)));
  expect_error(resolve(), kNotFound, "lacks 2.safetensors");
}

TEST_F(Hub, WithoutWeightsNeedsOnlyTheConfig) {
  const ModelSource source{"acme/tiny", "main", false};
  EXPECT_TRUE(fs::exists(*resolve_model(source, {}) / "tokenizer.json"));
  EXPECT_TRUE(cdn_ranges().empty());
  expect_whole(resolve());

  hub.publish(kSecond, {{"config.json", "{}"}});
  EXPECT_EQ(*resolve_model(source, {}), model / "snapshots" / kSecond);
  set("HF_HUB_OFFLINE", "1");
  expect_whole(resolve());  // the ref stayed with the weights
}

TEST_F(Hub, WorksWithAMirrorThatNeitherRedirectsNorExplains) {
  hub.tamper([offered = files](const Request& request, Reply& reply) {
    if (reply.status == 404) {
      reply.headers.clear();
      return;
    }
    reply = {.headers = {{"etag", reply.headers["X-Linked-ETag"]}, {"x-repo-commit", kFirst}},
             .body = offered.at(request.file)};
  });
  expect_whole(resolve());
  EXPECT_FALSE(fs::exists(model / ".no_exist"));
}

TEST_F(Hub, TakesRevisions) {
  expect_whole(resolve_model({"acme/tiny", "refs/pr/1"}, {}));
  EXPECT_EQ(hub.take_requests().at(0).path, "/acme/tiny/resolve/refs%2Fpr%2F1/config.json");
  EXPECT_EQ(read_file(model / "refs/refs/pr/1"), kFirst);
  expect_whole(resolve_model({"acme/tiny", kFirst}, {}));
  EXPECT_TRUE(hub.take_requests().empty());
}

TEST_F(Hub, WarmStartAsksOneQuestion) {
  expect_whole(resolve());
  hub.take_requests();
  expect_whole(resolve());
  const std::vector<Request> requests = hub.take_requests();
  EXPECT_EQ(requests.size(), 2);  // with its redirect
  for (const Request& request : requests)
    EXPECT_EQ(request.method + request.file, "HEADconfig.json");
}

TEST_F(Hub, WarmStartSurvivesABrokenHubWithoutRetrying) {
  set("HF_HUB_DOWNLOAD_TIMEOUT", "100000");
  expect_whole(resolve());
  for (const Reply& reply : {Reply{.status = 503}, Reply{.status = 401}, Reply{.silent = true}}) {
    hub.take_requests();
    answer_always(reply);
    expect_whole(resolve());
    EXPECT_LE(hub.take_requests().size(), 1);
  }
}

TEST_F(Hub, UpdatesAndReusesUnchangedBlobs) {
  expect_whole(resolve());
  hub.take_requests();
  files["config.json"] = R"({"a": 2})";
  hub.publish(kSecond, files);
  expect_whole(resolve(), kSecond);
  EXPECT_TRUE(cdn_ranges().empty());
  EXPECT_EQ(read_file(model / "refs/main"), kSecond);
}

TEST_F(Hub, FailedUpdateLeavesTheOlderSnapshotInUse) {
  expect_whole(resolve());
  MockHub::Files newer = files;
  newer[kWeights] = noise(2);
  hub.publish(kSecond, newer);
  tamper_with_cdn(100, [](Reply& reply) { reply = {503, {{"Retry-After", "0"}}}; });
  expect_whole(resolve());
  EXPECT_EQ(read_file(model / "refs/main"), kFirst);
}

TEST_F(Hub, OfflineUsesAndOnlineCompletesAnotherToolsSnapshot) {
  set("HF_HUB_OFFLINE", "True");
  expect_error(resolve(), kNotFound, "HF_HUB_OFFLINE");
  write_file(model / "refs/main", kFirst);
  for (const auto& [name, bytes] : files) write_file(model / "snapshots" / kFirst / name, bytes);
  expect_whole(resolve());
  EXPECT_TRUE(hub.take_requests().empty());

  set("HF_HUB_OFFLINE", "0");
  files["chat_template.jinja"] = "{{ messages }}";
  hub.publish(kFirst, files);
  expect_whole(resolve());
  EXPECT_TRUE(cdn_ranges().empty());
}

TEST_F(Hub, ResumesAfterEachCut) {
  tamper_with_cdn(2, [](Reply& reply) { reply.cut_after = 30'000; });
  expect_whole(resolve());
  EXPECT_EQ(cdn_ranges(), (Strings{"", "bytes=30000-", "bytes=60000-"}));
}

TEST_F(Hub, ResumesAfterAStall) {
  set("HF_HUB_DOWNLOAD_TIMEOUT", "2");
  tamper_with_cdn(1, [](Reply& reply) { reply.cut_after = 500, reply.stall = true; });
  expect_whole(resolve());
  EXPECT_EQ(cdn_ranges(), (Strings{"", "bytes=500-"}));
}

TEST_F(Hub, CancelsWhileStalledAndResumesOnTheNextRun) {
  set("HF_HUB_DOWNLOAD_TIMEOUT", "100000");
  tamper_with_cdn(1, [](Reply& reply) { reply.cut_after = 500, reply.stall = true; });
  int calls = 0;
  expect_error(resolve([&calls](auto, int64_t done, auto) { return done != 500 || ++calls < 3; }),
               kCancelled, "cancelled");
  EXPECT_EQ(fs::file_size(incomplete()), 500);
  EXPECT_FALSE(fs::exists(model / "refs/main"));
  expect_whole(resolve());
  EXPECT_EQ(cdn_ranges(), (Strings{"", "bytes=500-"}));
}

TEST_F(Hub, CopesWithWhateverAnEarlierRunLeft) {
  const std::vector<std::pair<std::string, Strings>> cases = {
      {files[kWeights], {}}, {files[kWeights] + "more", {""}}, {"wrong", {"bytes=5-", ""}}};
  for (const auto& [left, ranges] : cases) {
    fs::remove_all(model);
    write_file(incomplete(), left);
    expect_whole(resolve());
    EXPECT_EQ(cdn_ranges(), ranges);
  }
}

TEST_F(Hub, StartsOverWhenTheRangeIsIgnored) {
  write_file(incomplete(), files[kWeights].substr(0, 700));
  tamper_with_cdn(1, [whole = files[kWeights]](Reply& reply) { reply = {.body = whole}; });
  expect_whole(resolve());
  EXPECT_EQ(cdn_ranges(), Strings{"bytes=700-"});
}

TEST_F(Hub, RetriesFaultsThatMayPass) {
  const std::vector<std::function<void(Reply&)>> faults = {
      [](Reply& reply) { reply = {429, {{"Retry-After", "0"}}, "slow down"}; },
      [](Reply& reply) { reply = {403, {}, "the link has expired"}; },
      [](Reply& reply) { reply.body += "too long"; }, [](Reply& reply) { reply.body.pop_back(); },
      [](Reply& reply) { reply.status = 206, reply.headers["Content-Range"] = "bytes 9-"; }};
  for (const auto& fault : faults) {
    fs::remove_all(model);
    tamper_with_cdn(1, fault);
    expect_whole(resolve());
    EXPECT_EQ(cdn_ranges().size(), 2);
  }
}

TEST_F(Hub, GivesUpOnAHubThatStaysDown) {
  answer_always({503, {{"Retry-After", "0"}}});
  expect_error(resolve(), kUnavailable, "answered 503. Check the network");
  EXPECT_EQ(hub.take_requests().size(), 4);
}

TEST_F(Hub, NeverKeepsCorruptWeights) {
  tamper_with_cdn(100, [](Reply& reply) { reply.body[77] ^= 1; });
  expect_error(resolve(), kUnavailable, "model.safetensors: its SHA-256");
  EXPECT_FALSE(fs::exists(blob()));
}

TEST_F(Hub, ChecksTheDiskBeforeDownloading) {
  set_header("X-Linked-Size", std::to_string(int64_t{1} << 44));
  if (fs::space(root.parent_path()).available >> 45 > 0) GTEST_SKIP() << "the disk is too large";
  expect_error(resolve(), kResourceExhausted, "MiB free");
  for (const Request& request : hub.take_requests()) EXPECT_EQ(request.method, "HEAD");
}

// flock() keeps two opens in one process apart just as it does two processes.
TEST_F(Hub, ConcurrentCallersDownloadOnce) {
  tamper_with_cdn(1, [](Reply& reply) { reply.cut_after = 500; });
  auto other = std::async(std::launch::async, [] { return resolve(); });
  expect_whole(resolve());
  expect_whole(other.get());
  EXPECT_EQ(cdn_ranges(), (Strings{"", "bytes=500-"}));
}

TEST_F(Hub, WaitsForAnotherToolsLockAndCanBeCancelled) {
  const fs::path lock = cache / ".locks/models--acme--tiny" / (blob().filename() += ".lock");
  write_file(lock, "");
  const int holder = open(lock.c_str(), O_RDWR);
  ASSERT_GE(holder, 0);
  ASSERT_EQ(flock(holder, LOCK_EX), 0);
  int waits = 0;
  expect_error(resolve([&waits](auto what, auto, auto) { return what != kWeights || ++waits < 4; }),
               kCancelled, "cancelled");
  close(holder);
  EXPECT_TRUE(cdn_ranges().empty());
}

TEST_F(Hub, SendsTheTokenToTheHubAlone) {
  write_file(root / ".cache/huggingface/token", "secret_of_file\n");
  for (const std::string token : {"secret_of_file", "secret_of_variable"}) {
    fs::remove_all(model);
    expect_whole(resolve());
    const std::vector<Request> requests = hub.take_requests();
    EXPECT_EQ(std::ranges::count(requests, true, &Request::to_cdn), 1);
    for (const Request& request : requests) {
      EXPECT_EQ(request.authorization, request.to_cdn ? "" : "Bearer " + token);
    }
    set("HF_TOKEN", "secret_of_variable");
  }
  set("HF_TOKEN", "secret\r\nX-Other: 1");
  expect_error(resolve(), kInvalidArgument, "HF_TOKEN");
}

TEST_F(Hub, RefusalsSayWhatToDo) {
  expect_error(resolve_model({"acme/tinny"}, {}), kNotFound, "Check the spelling");
  expect_error(resolve_model({"acme/tiny", "missing"}, {}), kNotFound, "no such revision");
  EXPECT_FALSE(fs::exists(cache));
  files.erase(kWeights);
  hub.publish(kFirst, files);
  expect_error(resolve(), kNotFound, "no model.safetensors or");
  answer_always({404});
  expect_error(resolve(), kNotFound, "Check the spelling");
  answer_always({200, {}, "A captive portal"});
  expect_error(resolve(), kInvalidArgument, "Check HF_ENDPOINT");
  answer_always({307, {{"Location", "/again"}}});
  expect_error(resolve(), kInvalidArgument, "in a loop");
  answer_always({302, {{"Location", "file://" + (root / "token").string()}}});
  expect_error(resolve(), kInvalidArgument, "not HTTPS");
  answer_always({401, {{"X-Error-Code", "GatedRepo"}}});
  expect_error(resolve(), kInvalidArgument, "huggingface.co/acme/tiny, then set HF_TOKEN");
  set("HF_TOKEN", "secret");
  expect_error(resolve(), kInvalidArgument, "may read gated models");
}

TEST_F(Hub, NamesFromTheHubStayInsideTheCache) {
  for (const char* header : {"X-Repo-Commit", "X-Linked-ETag"}) {
    set_header(header, "../../escaped");
    expect_error(resolve(), kInvalidArgument, "no valid commit, etag and size");
  }
  hub.tamper({});
  files.erase(kWeights);
  const Strings maps = {R"({"a": "../../../x.safetensors"})",
                        R"({"a": ")" + (root / "x.safetensors").string() + R"("})",
                        R"({"a": "config.json"})",
                        R"({"a": 1})",
                        "{}",
                        std::string(100'000, '[')};
  for (const std::string& map : maps) {
    fs::remove_all(model);
    files["model.safetensors.index.json"] = R"({"weight_map": )" + map + "}";
    hub.publish(kFirst, files);
    expect_error(resolve(), kInvalidArgument, "model.safetensors.index.json: ");
  }
}

TEST_F(Hub, EachCacheVariableBeatsTheOneBefore) {
  set("XDG_CACHE_HOME", root / "xdg");
  EXPECT_TRUE(resolve()->string().starts_with((root / "xdg/huggingface/hub/models--").string()));
  set("HF_HOME", "~/home");
  EXPECT_TRUE(resolve()->string().starts_with((root / "home/hub/models--").string()));
  set("HF_HUB_CACHE", root / "direct");
  EXPECT_TRUE(resolve()->string().starts_with((root / "direct/models--").string()));
  write_file(root / "file", "");
  set("HF_HUB_CACHE", root / "file");
  expect_error(resolve(), kInvalidArgument, "HF_HUB_CACHE moves the cache");
}

TEST_F(Hub, HonoursTheProxyVariables) {
  set("http_proxy", hub.endpoint());  // the mock also answers for absolute URLs
  expect_whole(resolve());
  EXPECT_TRUE(hub.take_requests().at(0).path.starts_with("http://"));
  set("NO_PROXY", "127.0.0.1");
  expect_whole(resolve());
  EXPECT_TRUE(hub.take_requests().at(0).path.starts_with("/acme"));
}

TEST_F(Hub, RefusesBadVariablesByName) {
  set("HF_ENDPOINT", "127.0.0.1");
  expect_error(resolve(), kInvalidArgument, "HF_ENDPOINT");
  set("HF_HUB_DOWNLOAD_TIMEOUT", "soon");
  expect_error(resolve(), kInvalidArgument, "HF_HUB_DOWNLOAD_TIMEOUT");
}

}  // namespace
}  // namespace takt
