#include "memory.h"

#include "poison.h"
#include "stream.h"

#include <algorithm>
#include <sys/mman.h>
#include <unistd.h>

namespace emulator {
namespace {

constexpr size_t ARENA_SIZE = size_t{1} << 42;
constexpr size_t GUARD_SIZE = 256 << 10;
constexpr size_t ALLOCATION_ALIGNMENT = 256;
constexpr size_t POISON_FILE_SIZE = 8 << 20;

size_t round_up(size_t size, size_t unit) { return (size + unit - 1) / unit * unit; }

struct Allocation {
    Memory kind;
    int card;
    unsigned char *pages, *start, *end, *guard; // in this order
};

// Without an address, reserves a new range. With one, drops the pages there.
unsigned char *reserve(void *address, size_t size) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (address ? MAP_FIXED : 0);
    void *range = mmap(address, size, PROT_NONE, flags, -1, 0);
    require(range != MAP_FAILED, OUT_OF_MEMORY, "the host has no address space left");
    return static_cast<unsigned char *>(range);
}

// Allocations are private mappings of this file, so a page is poisoned for free until it is first written.
int poison_file() {
    static const int file = [] {
        int created = memfd_create("poison", MFD_CLOEXEC);
        std::vector<uint64_t> words(POISON_FILE_SIZE / sizeof POISON, POISON);
        require(write(created, words.data(), POISON_FILE_SIZE) == POISON_FILE_SIZE, OUT_OF_MEMORY,
                "the host cannot make a file in memory");
        return created;
    }();
    return file;
}

struct Arena {
    unsigned char *const base = reserve(nullptr, ARENA_SIZE);
    // Far enough in that an index of poison, of either sign, lands in the arena.
    unsigned char *next = base + (size_t{1} << 36);
    size_t device_bytes[MAX_CARDS] = {};
    std::map<const void *, Allocation> live; // by start

    Arena() {
        on_context_destroyed([this](int card) {
            for (auto &[_, allocation] : std::map(live))
                if (allocation.card == card)
                    release(allocation);
        });
    }

    void *allocate(Memory kind, size_t size) {
        require(size > 0, INVALID_VALUE, "an allocation cannot be empty");
        size_t room = kind == Memory::Device ? card().memory - device_bytes[current_card()] : ARENA_SIZE;
        size_t padded = round_up(size, ALLOCATION_ALIGNMENT);
        if (size > room || padded > room)
            refuse(OUT_OF_MEMORY, text("%zu bytes were asked for and %zu are free", size, room));
        size_t mapped = round_up(padded, getpagesize());
        require(mapped + GUARD_SIZE <= size_t(base + ARENA_SIZE - next), OUT_OF_MEMORY,
                "the emulator has used up its addresses");
        for (size_t done = 0; done < mapped; done += POISON_FILE_SIZE) {
            void *piece = mmap(next + done, std::min(mapped - done, POISON_FILE_SIZE), PROT_READ | PROT_WRITE,
                               MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE, poison_file(), 0);
            require(piece != MAP_FAILED, OUT_OF_MEMORY, "the host cannot map more memory");
        }
        unsigned char *guard = next + mapped, *start = guard - padded;
        live[start] = {kind, current_card(), next, start, start + size, guard};
        next = guard + GUARD_SIZE;
        device_bytes[current_card()] += kind == Memory::Device ? padded : 0;
        return start;
    }

    void release(Allocation allocation) {
        reserve(allocation.pages, allocation.guard - allocation.pages);
        device_bytes[allocation.card] -=
            allocation.kind == Memory::Device ? allocation.guard - allocation.start : 0;
        live.erase(allocation.start);
    }

    // The allocation that an address is in, or just past.
    const Allocation *find(const void *address) const {
        auto after = live.upper_bound(address);
        if (after == live.begin())
            return nullptr;
        const Allocation &allocation = std::prev(after)->second;
        return address <= allocation.end ? &allocation : nullptr;
    }
};

Arena &arena() {
    static Arena &only = *new Arena;
    return only;
}

void free_allocation(Memory kind, void *start) {
    forbid_during_capture("freeing memory");
    const Allocation *allocation = arena().find(start);
    require(allocation && allocation->start == start && allocation->kind == kind, INVALID_VALUE,
            "this is not the start of a live allocation of this kind");
    finish_all_streams();
    check_slack(start, "something");
    arena().release(*allocation);
}

} // namespace

bool is_driver_address(const void *address) {
    return address >= arena().base && address < arena().base + ARENA_SIZE;
}

void check_span(Memory kind, const void *start, size_t size, const char *what) {
    const Allocation *allocation = arena().find(start);
    if (!allocation || allocation->kind != kind)
        refuse(INVALID_VALUE,
               text("%s is not in live %s memory", what, kind == Memory::Device ? "device" : "pinned"));
    if (kind == Memory::Device && allocation->card != current_card())
        refuse(INVALID_VALUE, text("%s is in the memory of another card", what));
    size_t room = allocation->end - static_cast<const unsigned char *>(start);
    if (size > room)
        refuse(INVALID_VALUE,
               text("%s spans %zu bytes, but its allocation ends after %zu", what, size, room));
}

void check_not_freed(const void *address, const char *what) {
    if (!arena().find(address))
        fault(ILLEGAL_ADDRESS, text("%s has been freed", what));
}

void check_slack(const void *address, const std::string &suspect) {
    const Allocation *allocation = arena().find(address);
    if (!allocation)
        return;
    auto [kind, card, pages, start, end, guard] = *allocation;
    if (kind == Memory::Device && card != current_card())
        fault(ILLEGAL_ADDRESS, text("%s was given the memory of another card", suspect.c_str()));
    bool overrun = !is_poisoned(end, guard);
    if (overrun || !is_poisoned(std::max(pages, start - ALLOCATION_ALIGNMENT), start))
        fault(ILLEGAL_ADDRESS, text("%s wrote %s a buffer of %td bytes", suspect.c_str(),
                                    overrun ? "past the end of" : "before the start of", end - start));
}

std::string locate(const void *address) {
    auto *byte = static_cast<const unsigned char *>(address);
    for (auto &[_, near] : arena().live) {
        if (byte >= near.end && byte < near.guard + GUARD_SIZE / 2)
            return text("%td bytes past the end of a buffer of %td bytes", byte - near.end,
                        near.end - near.start);
        if (byte < near.start && byte >= near.pages - GUARD_SIZE / 2)
            return text("%td bytes before a buffer of %td bytes", near.start - byte, near.end - near.start);
    }
    return text("%p, which is %s", address,
                is_driver_address(address) ? "freed or far outside its buffer" : "not device memory");
}

extern "C" {

Status cuMemGetInfo_v2(size_t *available, size_t *total) {
    return call(__func__, [&] {
        out(available) = card().memory - arena().device_bytes[current_card()];
        out(total) = card().memory;
    });
}

Status cuMemAlloc_v2(void **address, size_t size) {
    return call(__func__, [&] {
        forbid_during_capture("allocating");
        void *&result = out(address);
        result = arena().allocate(Memory::Device, size);
    });
}

Status cuMemHostAlloc(void **address, size_t size, unsigned flags) {
    return call(__func__, [&] {
        forbid_during_capture("allocating");
        require(flags < 8, INVALID_VALUE, "unknown flags");
        void *&result = out(address);
        result = arena().allocate(Memory::Pinned, size);
    });
}

Status cuMemFree_v2(void *address) {
    return call(__func__, [&] { free_allocation(Memory::Device, address); });
}

Status cuMemFreeHost(void *address) {
    return call(__func__, [&] { free_allocation(Memory::Pinned, address); });
}

} // extern "C"
} // namespace emulator
