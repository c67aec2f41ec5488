// Counts bank conflicts and uncoalesced accesses, by site.
#pragma once

#include <map>
#include <tuple>

#include "../core/scheduler.h"

namespace cubepy {

enum class Space { shared, global };

class Traffic {
 public:
  void clear() { streams_.clear(); }
  // A shared `address` is an offset.
  void record(const Fiber& fiber, Site site, Space space, u64 address, int bytes);
  // Lines of: site, space, requests, transactions, the fewest transactions possible.
  std::string rows() const;

  // What a plane asks for at once.
  struct Request {
    u32 lanes = 0;
    u64 addresses[PLANE_DIM];
  };

 private:
  // Lanes run one after another here, so the nth access of each at a site makes the nth request.
  struct Stream {
    u32 counts[PLANE_DIM] = {};
    std::vector<Request> requests;
  };

  std::map<std::tuple<Site, Space, int, const Meeting*>, Stream> streams_;
};

}  // namespace cubepy
