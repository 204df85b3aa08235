#include "context.h"

#include <cstdlib>
#include <mutex>
#include <vector>

namespace emulator {
namespace {

// That of card 0. The others' follow it.
constexpr Handle PRIMARY_CONTEXT = 0x100;

std::mutex driver_lock;
bool initialised;
unsigned context_users[MAX_CARDS];
Status sticky_faults[MAX_CARDS];
thread_local Handle current_context;

std::vector<std::function<void(int)>> &context_cleanups() {
    static auto &actions = *new std::vector<std::function<void(int)>>;
    return actions;
}

long long setting(const char *name, long long otherwise) {
    const char *value = std::getenv(name);
    if (!value || !*value)
        return otherwise;
    char *end;
    long long number = std::strtoll(value, &end, 10);
    if (*end || number < 0)
        refuse(INVALID_VALUE, text("%s must be a whole number, not \"%s\"", name, value));
    return number;
}

// From the table of compute capabilities in the CUDA programming guide.
unsigned shared_kilobytes(int capability) {
    switch (capability) {
    case 70:
        return 96;
    case 75:
        return 64;
    case 80:
    case 87:
        return 163;
    case 90:
    case 100:
    case 103:
    case 110:
        return 227;
    default:
        return capability < 70 ? 48 : 99;
    }
}

void check_device(int device) {
    require(device >= 0 && device < card().count, INVALID_DEVICE, "there is no device with this number");
}

int attribute(int which) {
    switch (which) {
    case 1:
    case 2:
    case 3:
        return MAX_BLOCK_THREADS;
    case 4:
        return MAX_BLOCK_DEPTH;
    case 5:
        return MAX_GRID_WIDTH;
    case 6:
    case 7:
        return MAX_GRID_HEIGHT;
    case 8:
        return DEFAULT_SHARED_LIMIT;
    case 10:
        return 32; // warp size
    case 16:
        return 8; // multiprocessors
    case 38:
        return 1 << 20; // bytes of L2
    case 75:
        return card().capability / 10;
    case 76:
        return card().capability % 10;
    case 97:
        return card().shared_limit;
    default:
        refuse(INVALID_VALUE, text("attribute %d is not emulated", which));
    }
}

Status describe_status(int status, const char **name, const char **description) {
#define EMULATOR_CASE(id, code, words)                                                                       \
    case code:                                                                                               \
        *name = "CUDA_ERROR_" #id, *description = words;                                                     \
        return SUCCESS;
    switch (status) {
        EMULATOR_STATUSES(EMULATOR_CASE)
    case SUCCESS:
        *name = "CUDA_SUCCESS", *description = "no error";
        return SUCCESS;
    default:
        *name = *description = nullptr;
        return INVALID_VALUE;
    }
}

} // namespace

const Card &card() {
    static const Card described = [] {
        int capability = setting("EMULATED_GPU_CAPABILITY", 90);
        return Card{.count = int(std::min<long long>(setting("EMULATED_GPU_COUNT", 1), MAX_CARDS)),
                    .capability = capability,
                    .memory = size_t(setting("EMULATED_GPU_MEMORY", 4ll << 30)),
                    .fault_after = setting("EMULATED_GPU_FAULT_AFTER", -1),
                    .idle = setting("EMULATED_GPU_IDLE", 0) != 0,
                    .shared_limit = shared_kilobytes(capability) << 10};
    }();
    return described;
}

int current_card() { return current_context ? current_context - PRIMARY_CONTEXT : 0; }

Status call(const char *name, Needs needs, const std::function<void()> &body) {
    std::lock_guard guard(driver_lock);
    try {
        require(initialised || needs == Needs::Nothing, NOT_INITIALIZED, "cuInit must succeed first");
        if (needs == Needs::Context) {
            require(current_context, INVALID_CONTEXT, "no context is current on this thread");
            require(context_users[current_card()], CONTEXT_IS_DESTROYED, "the context has been released");
            if (Status broken = sticky_faults[current_card()])
                return broken;
        }
        body();
        return SUCCESS;
    } catch (const Refusal<Status> &refusal) {
        report(name, refusal.rule);
        return refusal.status;
    }
}

void fault(Status status, std::string rule) {
    sticky_faults[current_card()] = status;
    refuse(status, std::move(rule));
}

Handle new_handle() {
    static Handle last = PRIMARY_CONTEXT;
    return last += 16;
}

void on_context_destroyed(std::function<void(int)> action) {
    context_cleanups().push_back(std::move(action));
}

extern "C" {

Status cuInit(unsigned flags) {
    return call(__func__, Needs::Nothing, [&] {
        require(flags == 0, INVALID_VALUE, "the flags must be 0");
        require(card().count > 0, NO_DEVICE, "EMULATED_GPU_COUNT is 0");
        initialised = true;
    });
}

Status cuDriverGetVersion(int *version) {
    return call(__func__, Needs::Nothing, [&] { out(version) = 13000; });
}

Status cuGetErrorName(int status, const char **name) {
    const char *description;
    return describe_status(status, name, &description);
}

Status cuGetErrorString(int status, const char **description) {
    const char *name;
    return describe_status(status, &name, description);
}

Status cuDeviceGetCount(int *count) {
    return call(__func__, Needs::Driver, [&] { out(count) = card().count; });
}

Status cuDeviceGet(int *device, int ordinal) {
    return call(__func__, Needs::Driver, [&] {
        check_device(ordinal);
        out(device) = ordinal;
    });
}

Status cuDeviceGetName(char *name, int length, int device) {
    return call(__func__, Needs::Driver, [&] {
        check_device(device);
        require(length > 0, INVALID_VALUE, "there is no room for the name");
        std::snprintf(&out(name), length, "Emulated GPU");
    });
}

Status cuDeviceGetAttribute(int *value, int which, int device) {
    return call(__func__, Needs::Driver, [&] {
        check_device(device);
        out(value) = attribute(which);
    });
}

Status cuDevicePrimaryCtxRetain(Handle *context, int device) {
    return call(__func__, Needs::Driver, [&] {
        check_device(device);
        out(context) = PRIMARY_CONTEXT + device;
        context_users[device]++;
    });
}

Status cuDevicePrimaryCtxRelease_v2(int device) {
    return call(__func__, Needs::Driver, [&] {
        check_device(device);
        require(context_users[device], INVALID_CONTEXT, "the context is not retained");
        if (--context_users[device] == 0)
            for (auto &cleanup : context_cleanups())
                cleanup(device);
    });
}

Status cuCtxSetCurrent(Handle context) {
    return call(__func__, Needs::Driver, [&] {
        require(!context || context - PRIMARY_CONTEXT < Handle(card().count), INVALID_CONTEXT,
                "this is not a context");
        current_context = context;
    });
}

} // extern "C"
} // namespace emulator
