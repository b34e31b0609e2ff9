#include "remote.h"

#include <algorithm>
#include <charconv>
#include <utility>

#include "cache.h"
#include "takt/core/quote.h"

namespace takt {
namespace {

constexpr int kMaxRedirects = 8;
constexpr int64_t kMaxFileBytes = int64_t{1} << 44;  // so that sums of sizes cannot overflow

// -1 unless it is a whole number.
int64_t parse_count(const std::string& text) {
  int64_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc() && end == text.data() + text.size() && value >= 0 ? value : -1;
}

std::string bare_etag(std::string etag) {
  if (etag.starts_with("W/")) etag.erase(0, 2);
  std::erase(etag, '"');
  return etag;
}

// The hub describes a file in its redirect, since a CDN's own etag is not the file's hash. So the
// first reply to give a fact is believed.
void learn(const HubReply& reply, RemoteFile& file) {
  if (file.commit.empty()) file.commit = reply.header("x-repo-commit");
  if (file.etag.empty()) file.etag = bare_etag(reply.header("x-linked-etag"));
  if (file.size < 0) file.size = parse_count(reply.header("x-linked-size"));
  if (!reply.succeeded()) return;
  if (file.etag.empty()) file.etag = bare_etag(reply.header("etag"));
  if (file.size < 0) file.size = parse_count(reply.header("content-length"));
}

// Makes the writer stand where the reply's body begins.
Status align(const HubReply& reply, BlobWriter& writer) {
  if (reply.status == 200) return writer.restart();
  if (reply.header("content-range")
          .starts_with("bytes " + std::to_string(writer.written()) + "-")) {
    return {};
  }
  TAKT_RETURN_IF_ERROR(writer.restart());
  return unavailable(reply.origin + " sent another range than was asked for");
}

}  // namespace

RemoteModel::RemoteModel(const HubEnvironment& environment, std::string id, Watcher& watcher)
    : environment_(environment),
      id_(std::move(id)),
      watcher_(watcher),
      http_(environment, watcher) {}

std::string RemoteModel::url_of(const std::string& revision, const std::string& name) const {
  return environment_.endpoint + "/" + id_ + "/resolve/" + escape_url_segment(revision) + "/" +
         escape_url_segment(name);
}

// Follows redirects to their end, or until a reply is `enough`.
Result<HubReply> RemoteModel::follow(HubRequest request,
                                     const std::function<bool(const HubReply&)>& enough) {
  for (int hop = 0; hop <= kMaxRedirects; ++hop) {
    TAKT_ASSIGN_OR_RETURN(HubReply reply, http_.send(request));
    if (enough(reply) || reply.redirect.empty()) return reply;
    const std::string target = origin_of(reply.redirect);
    const bool plain = target.starts_with("http://") && reply.origin.starts_with("http://");
    if (!target.starts_with("https://") && !plain) {
      return invalid_argument(reply.origin + " redirects to " + quote(target) +
                              ", which is not HTTPS");
    }
    request.url = std::move(reply.redirect);
  }
  return invalid_argument("the hub redirects in a loop. Check HF_ENDPOINT");
}

Status RemoteModel::refusal(const HubReply& reply) {
  const std::string code = reply.header("x-error-code");
  const std::string answer = reply.origin + " answered " + std::to_string(reply.status);
  const bool has_token = !environment_.token.empty();
  if (code == "GatedRepo") {
    return invalid_argument("the model is gated. Ask for access at https://huggingface.co/" + id_ +
                            (has_token ? ", and check that HF_TOKEN may read gated models"
                                       : ", then set HF_TOKEN to an access token of that account"));
  }
  if (code == "RevisionNotFound") {
    return not_found("the hub has no such revision. Give a branch, a tag or a commit of the model");
  }
  // A CDN also refuses a signed link that has expired, and the next try gets a new one.
  const bool from_cdn = !http_.is_endpoint(reply.origin) && code.empty();
  if (from_cdn || reply.status == 408 || reply.status == 429 || reply.status >= 500) {
    if (const int64_t seconds = parse_count(reply.header("retry-after")); seconds >= 0) {
      retry_after_ = std::chrono::seconds(std::min<int64_t>(seconds, 60));
    }
    return unavailable(answer);
  }
  const std::string detail = reply.header("x-error-message");
  // The hub does not tell a private model from one that does not exist.
  if (reply.status == 401 || reply.status == 403 || reply.status == 404) {
    return not_found("no such folder here, and no such model for this user on the hub (" + answer +
                     (detail.empty() ? "" : " " + quote(detail)) + "). Check the spelling. " +
                     (has_token ? "Check that HF_TOKEN is valid and may read it"
                                : "For a private model, set HF_TOKEN"));
  }
  return invalid_argument(answer + (detail.empty() ? "" : " " + quote(detail)));
}

// Gives the fault back when it is time to give up. Pauses double from 250 ms: 2 s in all for a hub
// that has never described a file, and 32 s once it has.
Status RemoteModel::pause_before_retry(const Status& fault, int failures) {
  const std::optional<Duration> asked = std::exchange(retry_after_, std::nullopt);
  if (fault.code() != StatusCode::kUnavailable || failures >= (has_answered_ ? 8 : 4)) return fault;
  return watcher_.sleep(asked.value_or(std::chrono::milliseconds(125) * (1 << failures)));
}

Result<RemoteFile> RemoteModel::describe_once(const HubRequest& request, const std::string& name) {
  RemoteFile file{.name = name};
  const auto described = [&file](const HubReply& reply) {
    learn(reply, file);
    return !file.commit.empty() && !file.etag.empty() && file.size >= 0;
  };
  TAKT_ASSIGN_OR_RETURN(const HubReply reply, follow(request, described));
  const std::string code = reply.header("x-error-code");
  if (reply.status == 404 && (code.empty() || code == "EntryNotFound")) {
    using enum RemoteFile::Presence;
    return RemoteFile{.name = name, .presence = code.empty() ? kUnexplained : kAbsent};
  }
  if (!reply.succeeded() && reply.redirect.empty()) return refusal(reply);
  if (!is_commit(file.commit) || !is_file_name(file.etag) || file.size < 0 ||
      file.size > kMaxFileBytes) {
    return invalid_argument(reply.origin + " gave no valid commit, etag and size for " + name +
                            ". Check HF_ENDPOINT and the proxy settings");
  }
  has_answered_ = true;
  return file;
}

Result<RemoteFile> RemoteModel::describe(const std::string& revision, const std::string& name,
                                         TimePoint deadline) {
  watcher_.begin(name, 0);
  const HubRequest request{.url = url_of(revision, name), .deadline = deadline};
  for (int failures = 1;; ++failures) {
    Result<RemoteFile> file = describe_once(request, name);
    if (file.ok() || deadline != kNever) return file;
    TAKT_RETURN_IF_ERROR(pause_before_retry(file.status(), failures));
  }
}

Status RemoteModel::download_once(const RemoteFile& file, BlobWriter& writer) {
  bool aligned = false;
  const auto on_body = [&](const HubReply& reply, std::string_view bytes) {
    if (!std::exchange(aligned, true)) TAKT_RETURN_IF_ERROR(align(reply, writer));
    TAKT_RETURN_IF_ERROR(writer.append(bytes));
    watcher_.set_done(writer.written());
    return Status();
  };
  const HubRequest request{
      .url = url_of(file.commit, file.name), .on_body = on_body, .offset = writer.written()};
  TAKT_ASSIGN_OR_RETURN(const HubReply reply,
                        follow(request, [](const HubReply& /*reply*/) { return false; }));
  if (!reply.succeeded()) return refusal(reply);
  return writer.is_full() ? Status() : unavailable(reply.origin + " sent only part of the file");
}

Status RemoteModel::download(const RemoteFile& file, BlobWriter& writer) {
  // A wrong hash may come from what an earlier run left, so it earns one fresh start.
  for (int pass = 0; pass < 2; ++pass) {
    int failures = 0;  // since the download last got further than ever
    int64_t furthest = writer.written();
    while (!writer.is_full()) {
      const Status status = download_once(file, writer);
      if (status.ok()) break;
      failures = writer.written() > furthest ? 1 : failures + 1;
      furthest = std::max(furthest, writer.written());
      TAKT_RETURN_IF_ERROR(pause_before_retry(status, failures));
    }
    if (writer.verify()) return {};
    TAKT_RETURN_IF_ERROR(writer.restart());
  }
  return unavailable("its SHA-256 was twice not the one that the hub announced");
}

}  // namespace takt
