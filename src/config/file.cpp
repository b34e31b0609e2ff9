#include "file.h"

#include <yaml-cpp/emitterstyle.h>
#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/exceptions.h>
#include <yaml-cpp/parser.h>

#include <algorithm>
#include <cerrno>
#include <fstream>
#include <map>
#include <sstream>
#include <system_error>

#include "takt/config/values.h"
#include "takt/core/quote.h"

namespace takt::config {
namespace {

// Works from the parser's events: unlike a tree they keep repeated keys, and expand no aliases.
class EntryCollector final : public YAML::EventHandler {
 public:
  explicit EntryCollector(std::string name) : name_(std::move(name)) {}

  std::string where(const YAML::Mark& mark) const {
    return name_ + ":" + std::to_string(std::max(mark.line, 0) + 1);
  }

  Result<std::vector<Entry>> take() {
    if (!status_.ok()) return status_;
    return std::move(entries_);
  }

  void OnDocumentStart(const YAML::Mark&) override {}
  void OnDocumentEnd() override {}

  void OnNull(const YAML::Mark& mark, YAML::anchor_t) override {
    if (depth_ > 0) on_node(mark, Shape::kNull, "");
  }
  void OnScalar(const YAML::Mark& mark, const std::string&, YAML::anchor_t anchor,
                const std::string& text) override {
    if (anchor != YAML::NullAnchor) anchors_[anchor] = text;
    on_node(mark, Shape::kScalar, text);
  }
  void OnAlias(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    const auto found = anchors_.find(anchor);
    if (found == anchors_.end()) {
      on_node(mark, Shape::kNested, "");
    } else {
      on_node(mark, Shape::kScalar, found->second);
    }
  }
  void OnSequenceStart(const YAML::Mark& mark, const std::string&, YAML::anchor_t,
                       YAML::EmitterStyle::value) override {
    on_node(mark, Shape::kList, "");
    ++depth_;
  }
  void OnMapStart(const YAML::Mark& mark, const std::string&, YAML::anchor_t,
                  YAML::EmitterStyle::value) override {
    if (depth_ > 0) {
      on_node(mark, Shape::kNested, "");
    } else if (!entries_.empty()) {
      fail(mark, "a second YAML document starts here; a config file holds one");
    }
    ++depth_;
  }
  void OnSequenceEnd() override { --depth_; }
  void OnMapEnd() override { --depth_; }

  void fail(const YAML::Mark& mark, const std::string& message) {
    if (status_.ok()) status_ = invalid_argument(message).within(where(mark));
  }

 private:
  using Shape = Entry::Shape;

  void on_node(const YAML::Mark& mark, Shape shape, const std::string& text) {
    // Bounds what aliases can multiply, and is above every setting's own limit.
    constexpr size_t kMaxTextBytes = 8192;
    constexpr size_t kMaxEntries = 1000;
    if (!status_.ok()) return;
    if (depth_ == 0 || (depth_ == 1 && !in_value_ && shape != Shape::kScalar)) {
      fail(mark, "expected `key: value`, with a space after the colon");
    } else if (depth_ == 1 && !in_value_) {
      entries_.push_back({.key = text, .where = where(mark)});
    } else if (Entry& entry = entries_.back(); depth_ == 1) {
      entry.shape = shape;
      entry.text = text;
    } else if (entry.shape == Shape::kList && shape == Shape::kScalar) {
      entry.text += (entry.text.empty() ? "" : ",") + text;
    } else {
      entry.shape = Shape::kNested;
    }
    if (depth_ == 1) in_value_ = !in_value_;
    if (entries_.size() > kMaxEntries) fail(mark, "too many keys for a config file");
    if (!entries_.empty() &&
        entries_.back().key.size() + entries_.back().text.size() > kMaxTextBytes) {
      fail(mark, show_name(entries_.back().key) + " is too long");
    }
  }

  std::string name_;
  std::vector<Entry> entries_;
  std::map<YAML::anchor_t, std::string> anchors_;
  Status status_;
  int depth_ = 0;  // 1 is inside the top-level map
  bool in_value_ = false;
};

}  // namespace

std::string show_name(std::string_view name) {
  const std::string_view head = name.substr(0, name.find_first_of(":= \t"));
  const bool is_words =
      lower_case(head).find_first_not_of("abcdefghijklmnopqrstuvwxyz-_") == std::string::npos;
  if (!is_words || head.size() > 40) return "this name";
  return quote(head) + (head == name ? "" : " with what follows it");
}

Result<std::string> read_bytes(const std::string& path, const std::string& kind) {
  constexpr std::streamsize kMaxBytes = 1 << 20;
  std::string bytes(kMaxBytes + 1, '\0');
  std::ifstream file(path, std::ios::binary);
  if (!file.is_open() || file.read(bytes.data(), kMaxBytes + 1).bad()) {
    return invalid_argument("cannot read the " + kind +
                            " file: " + std::generic_category().message(errno));
  }
  if (file.gcount() > kMaxBytes) return invalid_argument("a " + kind + " file is at most 1MiB");
  bytes.resize(file.gcount());
  // yaml-cpp detects the encoding and takes CRLF, but not a bare CR.
  if (bytes.find('\n') == std::string::npos) std::ranges::replace(bytes, '\r', '\n');
  return bytes;
}

Result<std::vector<Entry>> read_entries(const std::string& path) {
  const std::string name = !path.empty() && is_printable(path) ? path : quote(path);
  const Result<std::string> bytes = read_bytes(path, "config");
  if (!bytes.ok()) return bytes.status().within(name);

  EntryCollector collector(name);
  std::istringstream stream(*bytes);
  try {
    // At a stray comma yaml-cpp reports empty documents without end.
    constexpr int kMaxDocuments = 8;
    YAML::Parser parser(stream);
    for (int documents = 0; parser.HandleNextDocument(collector); ++documents) {
      if (documents == kMaxDocuments) return invalid_argument(name + ": not one YAML document");
    }
  } catch (const YAML::Exception& error) {
    const std::string cause = is_printable(error.msg) ? error.msg : quote(error.msg);
    collector.fail(error.mark,
                   "not valid YAML (" + cause +
                       "). Write one `key: value` a line, unindented and with an ordinary space, "
                       "and put a value with ':', '#' or '\\' in single quotes");
  }
  return collector.take();
}

}  // namespace takt::config
