#include "takt/hub/hub.h"

#include <fstream>
#include <nlohmann/json.hpp>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "blob_writer.h"
#include "cache.h"
#include "environment.h"
#include "remote.h"
#include "takt/core/quote.h"
#include "watcher.h"

namespace takt {
namespace {

namespace fs = std::filesystem;

constexpr const char* kConfig = "config.json";
constexpr const char* kTokenizer = "tokenizer.json";
constexpr const char* kWeights = "model.safetensors";
constexpr const char* kIndex = "model.safetensors.index.json";

// How long a start may wait on the hub when the cache could already serve it.
constexpr std::chrono::milliseconds kUpdateCheck{800};

Result<std::set<std::string>> read_shard_names(const fs::path& index) {
  using Json = nlohmann::json;
  constexpr uintmax_t kMaxBytes = uintmax_t{64} << 20;
  constexpr size_t kMaxShards = 10'000;
  std::error_code error;
  if (fs::file_size(index, error) > kMaxBytes) return invalid_argument("unreadable or over 64 MiB");
  const auto shallow = [](int depth, Json::parse_event_t, const Json&) { return depth <= 2; };
  const Json root = Json::parse(std::ifstream(index), shallow, /*allow_exceptions=*/false);
  const auto map = root.find("weight_map");
  if (map == root.end() || !map->is_object() || map->empty()) {
    return invalid_argument("not JSON with a weight_map");
  }
  std::set<std::string> names;
  for (const Json& value : *map) {
    const std::string name = value.is_string() ? value.get<std::string>() : "";
    if (!is_file_name(name) || !name.ends_with(".safetensors")) {
      return invalid_argument(quote(name) + " is not the plain name of a safetensors file");
    }
    names.insert(name);
    if (names.size() > kMaxShards) return invalid_argument("names over 10,000 files");
  }
  return names;
}

// Completes one commit's snapshot. Without a remote it only checks that the snapshot can serve.
class SnapshotFiller {
 public:
  // `deadline` bounds the questions to the hub, but not the downloads.
  SnapshotFiller(const ModelCache& cache, std::string commit, RemoteModel* remote,
                 TimePoint deadline, Watcher& watcher)
      : cache_(cache),
        commit_(std::move(commit)),
        remote_(remote),
        deadline_(deadline),
        watcher_(watcher) {}

  // The required files come last, so a snapshot that was cut short never passes for whole.
  Status fill(bool weights) {
    for (const char* name : {"generation_config.json", "tokenizer_config.json",
                             "special_tokens_map.json", "chat_template.jinja"}) {
      TAKT_RETURN_IF_ERROR(want(name).status());
    }
    TAKT_RETURN_IF_ERROR(weights ? require(kTokenizer) : want(kTokenizer).status());
    TAKT_RETURN_IF_ERROR(require(kConfig));
    if (weights) TAKT_RETURN_IF_ERROR(require_weights());
    return fetch_wanted();
  }

 private:
  // Whether the file is in the snapshot, or will be after fetch_wanted().
  Result<bool> want(const std::string& name) {
    if (cache_.has_file(commit_, name)) return true;
    if (remote_ == nullptr || cache_.is_known_absent(commit_, name)) return false;
    TAKT_ASSIGN_OR_RETURN(RemoteFile file, remote_->describe(commit_, name, deadline_));
    // Other tools trust this mark for good, so a mirror's bare 404 does not earn one.
    if (file.presence == RemoteFile::Presence::kAbsent) cache_.mark_absent(commit_, name);
    if (file.presence != RemoteFile::Presence::kPresent) return false;
    if (file.commit != commit_) {
      return invalid_argument("the hub offers " + name + " from another commit than " + commit_);
    }
    wanted_.push_back(std::move(file));
    return true;
  }

  Status require(const std::string& name) {
    TAKT_ASSIGN_OR_RETURN(const bool found, want(name));
    return found ? Status() : missing(name);
  }

  Status missing(const std::string& what) const {
    if (remote_ == nullptr) return not_found("the cache lacks " + what);
    return not_found("the hub has no " + what + " for it. Check the id and the revision: takt " +
                     "needs config.json, tokenizer.json and weights as safetensors");
  }

  Status require_weights() {
    if (!cache_.has_file(commit_, kIndex) || cache_.has_file(commit_, kWeights)) {
      TAKT_ASSIGN_OR_RETURN(const bool single, want(kWeights));
      if (single) return {};
      TAKT_ASSIGN_OR_RETURN(const bool sharded, want(kIndex));
      if (!sharded) return missing(std::string(kWeights) + " or " + kIndex);
      TAKT_RETURN_IF_ERROR(fetch_wanted());
    }
    const auto shards = read_shard_names(cache_.snapshot(commit_) / kIndex);
    if (!shards.ok()) return shards.status().within(kIndex);
    for (const std::string& name : *shards) TAKT_RETURN_IF_ERROR(require(name));
    return {};
  }

  Status fetch_wanted() {
    int64_t bytes = 0;
    for (const RemoteFile& file : wanted_) bytes += cache_.bytes_missing(file.etag, file.size);
    TAKT_RETURN_IF_ERROR(cache_.check_space(bytes));
    for (const RemoteFile& file : std::exchange(wanted_, {})) {
      if (const Status status = fetch_blob(file); !status.ok()) return status.within(file.name);
      TAKT_RETURN_IF_ERROR(cache_.link_file(commit_, file.name, file.etag));
    }
    return {};
  }

  Status fetch_blob(const RemoteFile& file) {
    watcher_.begin(file.name, 0);
    TAKT_ASSIGN_OR_RETURN(const File lock, cache_.lock_blob(file.etag, watcher_));
    if (cache_.has_blob(file.etag, file.size)) return {};
    watcher_.begin(file.name, file.size);
    TAKT_RETURN_IF_ERROR(watcher_.report());
    TAKT_ASSIGN_OR_RETURN(BlobWriter writer,
                          BlobWriter::open(cache_, file.etag, file.size, watcher_));
    TAKT_RETURN_IF_ERROR(remote_->download(file, writer));
    TAKT_RETURN_IF_ERROR(writer.publish());
    return watcher_.report();
  }

  const ModelCache& cache_;
  std::string commit_;
  RemoteModel* remote_;
  TimePoint deadline_;
  Watcher& watcher_;
  std::vector<RemoteFile> wanted_;
};

// The revision's commit, if the cache can serve it.
Result<std::string> find_cached(const ModelSource& source, const ModelCache& cache,
                                Watcher& watcher) {
  const std::optional<std::string> commit =
      is_commit(source.revision) ? source.revision : cache.read_ref(source.revision);
  if (!commit) return not_found("the cache lacks this model or revision");
  TAKT_RETURN_IF_ERROR(
      SnapshotFiller(cache, *commit, nullptr, kNever, watcher).fill(source.weights));
  return *commit;
}

// Brings the revision's newest commit into the cache. `cached` is empty, or can already serve.
Result<std::string> update(const ModelSource& source, const HubEnvironment& environment,
                           const ModelCache& cache, const std::string& cached, Watcher& watcher) {
  RemoteModel remote(environment, source.model, watcher);
  TimePoint deadline = cached.empty() ? kNever : Clock::now() + kUpdateCheck;
  std::string commit = source.revision;
  if (!is_commit(commit)) {
    TAKT_ASSIGN_OR_RETURN(const RemoteFile config, remote.describe(commit, kConfig, deadline));
    if (config.presence != RemoteFile::Presence::kPresent) {
      return not_found(
          "no such folder here, and the hub has no config.json under this id and revision. Check "
          "the spelling of both, and that the model is in the Transformers format");
    }
    commit = config.commit;
  }
  if (commit != cached) deadline = kNever;
  TAKT_RETURN_IF_ERROR(
      SnapshotFiller(cache, commit, &remote, deadline, watcher).fill(source.weights));
  // The ref moves last, so that an interrupted update leaves the older snapshot in use. Nor does a
  // snapshot without weights take it from one that has them.
  const bool displaces_weights =
      !source.weights && find_cached({source.model, source.revision}, cache, watcher).ok();
  if (commit != source.revision && !displaces_weights) {
    TAKT_RETURN_IF_ERROR(cache.write_ref(source.revision, commit));
  }
  return commit;
}

Result<fs::path> resolve_id(const ModelSource& source, const Progress& progress) {
  if (!is_revision(source.revision)) {
    return invalid_argument("revision " + quote(source.revision) +
                            " is not a branch, a tag or a commit");
  }
  TAKT_ASSIGN_OR_RETURN(const HubEnvironment environment, HubEnvironment::read());
  const ModelCache cache(environment.cache, source.model);
  Watcher watcher(progress);
  const Result<std::string> cached = find_cached(source, cache, watcher);
  if (environment.offline) {
    if (cached.ok()) return cache.snapshot(*cached);
    return not_found(cached.status().message() + " (in " + environment.cache.string() +
                     "), and HF_HUB_OFFLINE forbids a download");
  }
  const Result<std::string> newest =
      update(source, environment, cache, cached.ok() ? *cached : "", watcher);
  if (newest.ok()) return cache.snapshot(*newest);
  const Status& fault = newest.status();
  if (cached.ok() && fault.code() != StatusCode::kCancelled) {
    if (source.on_stale) source.on_stale(fault);
    return cache.snapshot(*cached);
  }
  if (fault.code() != StatusCode::kUnavailable) return fault;
  return unavailable(fault.message() +
                     ". Check the network, HTTPS_PROXY and HF_ENDPOINT, then run again to resume");
}

}  // namespace

Result<fs::path> resolve_model(const ModelSource& source, const Progress& progress) {
  const std::string context = "model " + quote(source.model);
  std::error_code error;
  const fs::file_status entry = fs::status(source.model, error);
  if (fs::is_directory(entry)) return fs::path(source.model);
  if (fs::exists(entry)) {
    return invalid_argument(context + ": is a file. Give the folder that holds config.json");
  }
  if (!is_model_id(source.model)) {
    if (entry.type() != fs::file_type::not_found)
      return invalid_argument(context + ": " + error.message());
    return not_found(context + ": no such folder, and not a Hugging Face id such as owner/name");
  }
  Result<fs::path> folder = resolve_id(source, progress);
  if (!folder.ok()) return folder.status().within(context);
  return folder;
}

}  // namespace takt
