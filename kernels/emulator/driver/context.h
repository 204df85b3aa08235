// The emulated cards with a context each, and the frame that every driver call runs in.
#pragma once

#include "common/report.h"
#include "status.h"

#include <cstdint>
#include <functional>
#include <map>
#include <memory>

namespace emulator {

constexpr unsigned MAX_BLOCK_THREADS = 1024;
constexpr unsigned MAX_BLOCK_DEPTH = 64;
constexpr unsigned MAX_GRID_WIDTH = 0x7fffffff;
constexpr unsigned MAX_GRID_HEIGHT = 65535;
constexpr unsigned DEFAULT_SHARED_LIMIT = 48 << 10;

constexpr int MAX_CARDS = 8;

// Each card, as the environment describes them.
struct Card {
    int count;
    int capability; // 90 for 9.0
    size_t memory;
    long long fault_after; // graph launches, or negative for never
    bool idle;             // it checks every call, and does none of the work
    unsigned shared_limit; // bytes for a block, with the opt-in
};

const Card &card();

// The number of the card whose context is current on this thread.
int current_card();

enum class Needs { Nothing, Driver, Context };

// Runs a call's body under the global lock, and turns a refusal into a line on stderr and a status.
Status call(const char *name, Needs needs, const std::function<void()> &body);

inline Status call(const char *name, const std::function<void()> &body) {
    return call(name, Needs::Context, body);
}

// Breaks the context: this call and every later one fail with `status`.
[[noreturn]] void fault(Status status, std::string rule);

// Where a call writes a result.
template <typename T> T &out(T *pointer) {
    require(pointer, INVALID_VALUE, "the pointer for the result is null");
    return *pointer;
}

using Handle = uintptr_t;

Handle new_handle();

// Registers what to do when the last user releases a card's context.
void on_context_destroyed(std::function<void(int card)> action);

// The live objects of one kind, on the current card. No handle is given out twice, so a stale one is always
// noticed.
template <typename T> class Handles {
public:
    // Never destroyed, as the host's threads may outlive static destructors.
    static Handles &of(const char *kind) { return *new Handles(kind); }

    Handle add(T object) {
        Handle handle = new_handle();
        live()[handle] = std::make_shared<T>(std::move(object));
        return handle;
    }

    const std::shared_ptr<T> &at(Handle handle) const {
        auto found = live().find(handle);
        if (found == live().end())
            refuse(INVALID_HANDLE, text("the %s was destroyed or never created on this card", kind));
        return found->second;
    }

    void remove(Handle handle) {
        at(handle);
        live().erase(handle);
    }

    auto begin() const { return live().begin(); }
    auto end() const { return live().end(); }

private:
    explicit Handles(const char *kind) : kind(kind) {
        on_context_destroyed([this](int card) { by_card[card].clear(); });
    }

    auto &live() const { return by_card[current_card()]; }

    const char *kind;
    mutable std::map<Handle, std::shared_ptr<T>> by_card[MAX_CARDS];
};

} // namespace emulator
