#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>

#include "takt/core/status.h"
#include "takt/model/config.h"
#include "takt/model/tensor.h"

namespace takt {

// A model's weights, by their Hugging Face names.
class Checkpoint {
 public:
  virtual ~Checkpoint() = default;

  // Whether the files hold this tensor.
  virtual bool stores(const std::string& name) const = 0;

  // A tensor that is absent, or has another shape, is an error. The result may outlive the
  // checkpoint.
  virtual Result<Tensor> matrix(const std::string& name, int32_t rows, int32_t columns) = 0;
  virtual Result<Tensor> vector(const std::string& name, int32_t size) = 0;

  // Some of a matrix, without reading the rest.
  virtual Result<Tensor> part(const std::string& name, int32_t rows, int32_t columns,
                              Extent some_rows, Extent some_columns) {
    TAKT_ASSIGN_OR_RETURN(const Tensor whole, matrix(name, rows, columns));
    return whole.part(some_rows, some_columns);
  }

  // Fails if a stored tensor was never asked for, since the model it belongs to would be computed
  // wrongly without it.
  virtual Status check_all_used() const = 0;
};

// Opens model.safetensors, or the shards that model.safetensors.index.json lists, and checks every
// header against its file. A tensor is mapped when asked for and unmapped when dropped.
Result<std::unique_ptr<Checkpoint>> open_safetensors(const std::filesystem::path& folder);

// Stores nothing, and makes up any tensor it is asked for: random, and the same on every run.
std::unique_ptr<Checkpoint> dummy_checkpoint();

// Tells models apart by their shapes, their norms and a row of each matrix that the KV cache
// depends on. It guards against a mistake, and not against forgery.
Result<std::string> fingerprint(const ModelConfig& config, Checkpoint& checkpoint);

}  // namespace takt
