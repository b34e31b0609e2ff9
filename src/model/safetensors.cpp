// A safetensors file is the length of a header (8 bytes, little-endian), the header (JSON: each
// tensor's type, shape and range within the data), and the data, which the tensors cover exactly.

#include <algorithm>
#include <cmath>
#include <cstring>
#include <map>
#include <set>
#include <utility>
#include <vector>

#include "file.h"
#include "json_object.h"
#include "quantized.h"
#include "takt/core/quote.h"
#include "takt/model/checkpoint.h"

namespace takt {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kLengthBytes = 8;
constexpr size_t kMaxDimensions = 8;
constexpr size_t kMaxShards = 1024;
constexpr size_t kMaxTensors = 1 << 18;
constexpr int64_t kMaxBytes = int64_t{1} << 48;

struct Entry {
  fs::path file;
  DataType type = DataType::kBf16;
  std::vector<int64_t> shape;
  int64_t begin = 0;  // offsets into the file
  int64_t end = 0;
  bool used = false;
};

using Entries = std::map<std::string, Entry>;

std::string shape_text(const std::vector<int64_t>& shape) {
  std::string text;
  for (const int64_t size : shape) text += (text.empty() ? "" : ", ") + std::to_string(size);
  return "[" + text + "]";
}

Result<DataType> read_type(const JsonObject& tensor) {
  TAKT_ASSIGN_OR_RETURN(const std::string name, tensor.text("dtype"));
  if (name == "BF16") return DataType::kBf16;
  if (name == "F16") return DataType::kF16;
  if (name == "F32") return DataType::kF32;
  if (name == "F8_E4M3") return DataType::kFp8;
  return tensor.error("dtype",
                      quote(name) + " is not supported; takt reads BF16, F16, F32 and F8_E4M3");
}

Result<Entry> read_entry(const JsonObject& tensor, const fs::path& path, int64_t data_begin) {
  Entry entry{.file = path};
  TAKT_ASSIGN_OR_RETURN(entry.type, read_type(tensor));
  TAKT_ASSIGN_OR_RETURN(entry.shape, tensor.integers("shape", 0, kMaxBytes));
  if (entry.shape.size() > kMaxDimensions) return tensor.error("shape", "too many dimensions");
  int64_t bytes = element_bytes(entry.type);
  for (const int64_t size : entry.shape) {
    if (size != 0 && bytes > kMaxBytes / size) return tensor.error("shape", "too large");
    bytes *= size;
  }
  TAKT_ASSIGN_OR_RETURN(const auto offsets, tensor.integers("data_offsets", 0, kMaxBytes));
  if (offsets.size() != 2 || offsets[1] - offsets[0] != bytes) {
    return tensor.error("data_offsets", "expected two offsets " + std::to_string(bytes) +
                                            " bytes apart, for shape " + shape_text(entry.shape));
  }
  entry.begin = data_begin + offsets[0];
  entry.end = data_begin + offsets[1];
  return entry;
}

Result<std::string> read_header(const ModelFile& file) {
  if (file.size() < kLengthBytes) return file.error("truncated: too short for a header");
  TAKT_ASSIGN_OR_RETURN(const std::string start, file.read(0, kLengthBytes));
  if (start == "version ") return file.error("a Git LFS pointer, not weights; run `git lfs pull`");
  uint64_t length = 0;
  std::memcpy(&length, start.data(), sizeof length);
  if (std::cmp_greater(length, kMaxJsonBytes)) {
    return file.error("not safetensors: a header of " + std::to_string(length) +
                      " bytes is over the limit of " + std::to_string(kMaxJsonBytes));
  }
  if (std::cmp_greater(length, file.size() - kLengthBytes)) {
    return file.error("truncated: it ends inside its header");
  }
  return file.read(kLengthBytes, static_cast<int64_t>(length));
}

Status check_coverage(const ModelFile& file, const Entries& entries, int64_t data_begin) {
  std::vector<const Entries::value_type*> in_order;
  in_order.reserve(entries.size());
  for (const auto& named : entries) in_order.push_back(&named);
  std::ranges::sort(in_order, {}, [](const auto* named) {
    return std::pair(named->second.begin, named->second.end);
  });
  int64_t end = data_begin;
  for (const auto* named : in_order) {
    if (named->second.begin != end) {
      return file.error("tensor " + quote(named->first) +
                        ": data_offsets overlap another tensor's or leave a gap");
    }
    end = named->second.end;
  }
  if (end == file.size()) return {};
  return file.error(std::string(end > file.size() ? "truncated" : "too long") + ": it has " +
                    std::to_string(file.size()) + " bytes and its header describes " +
                    std::to_string(end));
}

Result<Entries> read_shard(const fs::path& path) {
  TAKT_ASSIGN_OR_RETURN(const ModelFile file, ModelFile::open(path));
  TAKT_ASSIGN_OR_RETURN(const std::string text, read_header(file));
  TAKT_ASSIGN_OR_RETURN(const JsonObject header, JsonObject::parse(text, path.string()));
  const int64_t data_begin = kLengthBytes + std::ssize(text);
  Entries entries;
  for (const std::string& name : header.keys()) {
    if (name == "__metadata__") continue;
    TAKT_ASSIGN_OR_RETURN(const JsonObject tensor, header.object(name));
    TAKT_ASSIGN_OR_RETURN(entries[name], read_entry(tensor, path, data_begin));
  }
  TAKT_RETURN_IF_ERROR(check_coverage(file, entries, data_begin));
  return entries;
}

// Links are followed all the same: the Hugging Face cache is made of them.
bool is_plain_file_name(const std::string& name) {
  return !name.empty() && name != "." && name != ".." && name.size() <= 255 &&
         std::ranges::all_of(name, [](char c) { return c >= ' ' && c <= '~' && c != '/'; });
}

Result<std::set<std::string>> shard_names(const JsonObject& weight_map) {
  std::set<std::string> shards;
  for (const std::string& name : weight_map.keys()) {
    TAKT_ASSIGN_OR_RETURN(const std::string shard, weight_map.text(name));
    if (!is_plain_file_name(shard)) {
      return weight_map.error(name, quote(shard) + " is not the name of a file in this folder");
    }
    shards.insert(shard);
    if (shards.size() > kMaxShards) {
      return weight_map.error(name, "more than " + std::to_string(kMaxShards) + " shards");
    }
  }
  return shards;
}

Result<Entries> read_shards(const fs::path& index_path) {
  TAKT_ASSIGN_OR_RETURN(const JsonObject index, JsonObject::read(index_path));
  TAKT_ASSIGN_OR_RETURN(const JsonObject weight_map, index.object("weight_map"));
  TAKT_ASSIGN_OR_RETURN(const auto shards, shard_names(weight_map));
  Entries entries;
  for (const std::string& shard : shards) {
    TAKT_ASSIGN_OR_RETURN(Entries more, read_shard(index_path.parent_path() / shard));
    entries.merge(more);
    if (!more.empty()) {
      const std::string& name = more.begin()->first;
      return weight_map.error(
          name, "stored in both " + entries[name].file.filename().string() + " and " + shard);
    }
    if (entries.size() > kMaxTensors) {
      return index.error("weight_map", "more than " + std::to_string(kMaxTensors) + " tensors");
    }
  }
  for (const std::string& name : weight_map.keys()) {
    if (!entries.contains(name)) return weight_map.error(name, "not in " + *weight_map.text(name));
  }
  return entries;
}

// Older checkpoints store these, and they follow from config.json.
bool is_rope_table(const std::string& name) {
  return name.ends_with(".rotary_emb.inv_freq") || name.ends_with(".rotary_emb.cos_cached") ||
         name.ends_with(".rotary_emb.sin_cached");
}

class Safetensors : public Checkpoint {
 public:
  Safetensors(fs::path listing, Entries entries)
      : listing_(std::move(listing)), entries_(std::move(entries)) {}

  bool stores(const std::string& name) const override { return entries_.contains(name); }

  Result<Tensor> matrix(const std::string& name, int32_t rows, int32_t columns) override {
    return part(name, rows, columns, {0, rows}, {0, columns});
  }

  Result<Tensor> part(const std::string& name, int32_t rows, int32_t columns, Extent some_rows,
                      Extent some_columns) override {
    const bool all_needed = some_rows.count == rows && some_columns.count == columns;
    TAKT_ASSIGN_OR_RETURN(Tensor tensor, map(name, {rows, columns}, all_needed));
    if (tensor.type == DataType::kFp8) {
      TAKT_ASSIGN_OR_RETURN(tensor.scales, scales_of(name, tensor));
    }
    return tensor.part(some_rows, some_columns);
  }

  Result<Tensor> vector(const std::string& name, int32_t size) override {
    return without_scales(name, {size});
  }

  Status check_all_used() const override {
    for (const auto& [name, entry] : entries_) {
      if (entry.used || is_rope_table(name) || is_activation_scale(name)) continue;
      return invalid_argument(entry.file.string() + ": tensor " + quote(name) +
                              " has no place in the model that config.json describes");
    }
    return {};
  }

 private:
  Status missing(const std::string& name) const {
    return invalid_argument(listing_.string() + ": tensor " + quote(name) + " is missing");
  }

  Status flaw(const std::string& name, const std::string& problem) const {
    return invalid_argument(entries_.at(name).file.string() + ": tensor " + quote(name) + problem);
  }

  Result<Tensor> without_scales(const std::string& name, const std::vector<int64_t>& shape) {
    TAKT_ASSIGN_OR_RETURN(Tensor tensor, map(name, shape));
    if (tensor.type != DataType::kFp8) return tensor;
    return flaw(name, " is F8_E4M3, which only a matrix of weights can be");
  }

  // Despite its name, weight_scale_inv is multiplied by too.
  Result<std::shared_ptr<const TensorScales>> scales_of(const std::string& matrix_name,
                                                        const Tensor& matrix) {
    const std::string name =
        matrix_name + (stores(matrix_name + "_scale_inv") ? "_scale_inv" : "_scale");
    if (!stores(name)) return missing(name);
    const std::vector<int64_t>& shape = entries_.at(name).shape;
    Result<TensorScales> scales = layout_of_scales(shape, matrix.rows, matrix.columns);
    if (!scales.ok()) {
      return flaw(name, " has shape " + shape_text(shape) + "; " + scales.status().message());
    }
    TAKT_ASSIGN_OR_RETURN(const Tensor stored, without_scales(name, shape));
    scales->values.resize(static_cast<size_t>(stored.rows) * stored.columns);
    stored.read(0, std::span(scales->values));
    if (!std::ranges::all_of(scales->values, [](float x) { return std::isfinite(x); })) {
      return flaw(name, " has a value that is not finite");
    }
    return std::make_shared<const TensorScales>(*std::move(scales));
  }

  Result<Tensor> map(const std::string& name, const std::vector<int64_t>& shape,
                     bool all_needed = true) {
    const auto found = entries_.find(name);
    if (found == entries_.end()) return missing(name);
    Entry& entry = found->second;
    TAKT_ASSIGN_OR_RETURN(const ModelFile file, ModelFile::open(entry.file));
    if (entry.shape != shape) {
      return file.error("tensor " + quote(name) + " has shape " + shape_text(entry.shape) +
                        ", and config.json implies " + shape_text(shape));
    }
    if (entry.end > file.size()) return file.error("truncated since it was opened");
    Tensor tensor{.type = entry.type,
                  .rows = shape.size() == 2 ? static_cast<int32_t>(shape.front()) : 1,
                  .columns = shape.empty() ? 1 : static_cast<int32_t>(shape.back())};
    TAKT_ASSIGN_OR_RETURN(tensor.data, file.map(entry.begin, entry.end - entry.begin, all_needed));
    entry.used = true;
    return tensor;
  }

  fs::path listing_;  // the file that says which tensors there are
  Entries entries_;
};

}  // namespace

Result<std::unique_ptr<Checkpoint>> open_safetensors(const fs::path& folder) {
  const fs::path single = folder / "model.safetensors";
  const fs::path index = folder / "model.safetensors.index.json";
  if (has_entry(single)) {
    TAKT_ASSIGN_OR_RETURN(Entries entries, read_shard(single));
    return std::make_unique<Safetensors>(single, std::move(entries));
  }
  if (has_entry(index)) {
    TAKT_ASSIGN_OR_RETURN(Entries entries, read_shards(index));
    return std::make_unique<Safetensors>(index, std::move(entries));
  }
  for (const char* name : {"pytorch_model.bin", "pytorch_model.bin.index.json"}) {
    if (!has_entry(folder / name)) continue;
    return invalid_argument((folder / name).string() +
                            ": PyTorch's pickled weights are not supported; convert them to "
                            "safetensors");
  }
  return not_found(folder.string() + ": no model.safetensors or model.safetensors.index.json");
}

}  // namespace takt
