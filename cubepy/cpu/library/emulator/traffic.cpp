#include "traffic.h"

#include <algorithm>

#include "../core/fault.h"

namespace cubepy {
namespace {

constexpr int BANKS = 32, BANK_BYTES = 4, SECTOR_BYTES = 32, WIDEST_ACCESS = 16;

struct Cost {
  i64 transactions = 0, ideal = 0;
};

// The blocks of `block` bytes that some lanes touch.
std::vector<u64> blocks_touched(const Traffic::Request& request, int first_lane, int lanes,
                                int bytes, int block) {
  std::vector<u64> blocks;
  for (int lane = first_lane; lane < first_lane + lanes; ++lane) {
    if (!(request.lanes >> lane & 1)) continue;
    for (int at = 0; at < bytes; at += block)
      blocks.push_back((request.addresses[lane] + at) / block);
  }
  std::sort(blocks.begin(), blocks.end());
  blocks.erase(std::unique(blocks.begin(), blocks.end()), blocks.end());
  return blocks;
}

// Hardware serves as many lanes at a time as fill the banks. Lanes that share a word share a pass.
void add_shared_cost(Cost& cost, const Traffic::Request& request, int bytes) {
  const int lanes = BANKS * BANK_BYTES / std::max(bytes, BANK_BYTES);
  for (int first = 0; first < PLANE_DIM; first += lanes) {
    int words_in_bank[BANKS] = {}, passes = 0;
    for (u64 word : blocks_touched(request, first, lanes, bytes, BANK_BYTES)) {
      passes = std::max(passes, ++words_in_bank[word % BANKS]);
    }
    cost.transactions += passes;
    cost.ideal += passes > 0;
  }
}

void add_global_cost(Cost& cost, const Traffic::Request& request, int bytes) {
  const i64 wanted = blocks_touched(request, 0, PLANE_DIM, bytes, bytes).size() * bytes;
  cost.transactions += blocks_touched(request, 0, PLANE_DIM, bytes, SECTOR_BYTES).size();
  cost.ideal += (wanted + SECTOR_BYTES - 1) / SECTOR_BYTES;
}

}  // namespace

void Traffic::record(const Fiber& fiber, Site site, Space space, u64 address, int bytes) {
  const int width = std::min(bytes, WIDEST_ACCESS), lane = fiber.lane();
  Stream& stream = streams_[{site, space, width, fiber.plane}];
  for (int at = 0; at < bytes; at += width) {
    const u32 turn = stream.counts[lane]++;
    if (turn == stream.requests.size()) stream.requests.emplace_back();
    stream.requests[turn].lanes |= 1u << lane;
    stream.requests[turn].addresses[lane] = address + at;
  }
}

std::string Traffic::rows() const {
  std::string text;
  for (const auto& [key, stream] : streams_) {
    const auto [site, space, bytes, plane] = key;
    Cost cost;
    for (const Request& request : stream.requests) {
      (space == Space::shared ? add_shared_cost : add_global_cost)(cost, request, bytes);
    }
    text += format("%d %s %zu %lld %lld\n", site, space == Space::shared ? "shared" : "global",
                   stream.requests.size(), cost.transactions, cost.ideal);
  }
  return text;
}

}  // namespace cubepy
