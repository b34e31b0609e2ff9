#include "takt/cost/hardware.h"

#include <filesystem>
#include <fstream>
#include <iterator>

#include "built_in_profiles.h"
#include "takt/core/quote.h"
#include "takt/cost/kernel_cost.h"
#include "takt/cost/measured_cost.h"

namespace takt {
namespace {

constexpr uintmax_t kMaxProfileBytes = 1 << 20;

}  // namespace

Result<HardwareProfile> load_profile(const std::string& name_or_path) {
  if (name_or_path == "h100-sxm") return parse_profile(kH100Profile);
  if (name_or_path == "h200-sxm") return parse_profile(kH200Profile);

  const std::string context = "hardware " + quote(name_or_path);
  std::error_code error;
  const uintmax_t bytes = std::filesystem::file_size(name_or_path, error);
  if (error) {
    return invalid_argument(context + " is not h100-sxm, h200-sxm or a profile's file (" +
                            error.message() + ")");
  }
  if (bytes > kMaxProfileBytes) return invalid_argument(context + " is over 1 MiB: not a profile");
  std::ifstream file(name_or_path, std::ios::binary);
  if (!file) return invalid_argument(context + " cannot be read");
  Result<HardwareProfile> profile =
      parse_profile(std::string(std::istreambuf_iterator<char>(file), {}));
  if (!profile.ok()) return profile.status().within(context);
  return profile;
}

std::vector<int32_t> parallel_sizes(const HardwareProfile& profile, const ModelShape& model) {
  std::vector<int32_t> sizes = {1};
  for (const AllReduceRates& rates : profile.kernels.all_reduce) {
    if (rates.gpus > sizes.back() && model.can_shard(rates.gpus)) sizes.push_back(rates.gpus);
  }
  return sizes;
}

std::shared_ptr<const StepCost> make_step_cost(const HardwareProfile& profile,
                                               const ModelShape& model, int32_t gpus) {
  if (gpus == 1 && profile.is_calibrated_for(model)) {
    return std::make_shared<MeasuredCost>(profile.calibration->steps);
  }
  return std::make_shared<KernelCost>(profile.kernels, model, gpus);
}

}  // namespace takt
