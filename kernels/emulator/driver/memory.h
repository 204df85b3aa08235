// Device and pinned allocations. They lie in one reserved range of addresses, far apart and never reused, so
// an access beside one, or after it is freed, faults.
#pragma once

#include "context.h"

namespace emulator {

enum class Memory { Device, Pinned };

// Whether an address is in the reserved range, allocated or not.
bool is_driver_address(const void *address);

// Refuses a span that is not within one live allocation of this kind. `what` names it in the message.
void check_span(Memory kind, const void *start, size_t size, const char *what);

// For work that was queued earlier: faults if its memory has been freed since.
void check_not_freed(const void *address, const char *what);

// Faults if something wrote to the unguarded bytes on either side of the allocation that `address` is in,
// or if that is on another card.
void check_slack(const void *address, const std::string &suspect);

// Says where an address lies, for a fault's message.
std::string locate(const void *address);

} // namespace emulator
