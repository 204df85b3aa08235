// A kernel's launch: its limits, its arguments, and the order of its blocks.
#include "block.h"
#include "fault.h"
#include "memory.h"
#include "module.h"
#include "stream.h"

#include <cstring>

namespace emulator {
namespace {

struct Launch {
    std::weak_ptr<Function> function;
    std::string name;
    uint3 grid, block;
    SharedBudget shared;
    std::vector<unsigned char> arguments;
};

uint64_t volume(uint3 size) { return uint64_t{size.x} * size.y * size.z; }

void check_size(const Function &function, const char *what, uint3 size, uint3 limit) {
    if (!size.x || !size.y || !size.z || size.x > limit.x || size.y > limit.y || size.z > limit.z)
        refuse(INVALID_VALUE,
               text("%s has a %s of (%u, %u, %u), outside (1, 1, 1) to (%u, %u, %u)", function.name.c_str(),
                    what, size.x, size.y, size.z, limit.x, limit.y, limit.z));
}

void check_shape(const Function &function, uint3 grid, uint3 block) {
    check_size(function, "grid", grid, {MAX_GRID_WIDTH, MAX_GRID_HEIGHT, MAX_GRID_HEIGHT});
    check_size(function, "block", block, {MAX_BLOCK_THREADS, MAX_BLOCK_THREADS, MAX_BLOCK_DEPTH});
    unsigned threads = volume(block), limit = std::min(function.kernel->max_threads, MAX_BLOCK_THREADS);
    if (threads > limit)
        refuse(INVALID_VALUE, text("%s has %u threads in a block, above its bound of %u",
                                   function.name.c_str(), threads, limit));
}

SharedBudget shared_budget(const Function &function, unsigned dynamic) {
    auto opted = function.dynamic_shared_limit;
    unsigned limit = opted.value_or(DEFAULT_SHARED_LIMIT);
    if (dynamic > limit)
        refuse(INVALID_VALUE, text("%s asks for %u bytes of dynamic shared memory, above its limit of %u",
                                   function.name.c_str(), dynamic, limit));
    unsigned left = opted ? card().shared_limit - *opted : DEFAULT_SHARED_LIMIT - dynamic;
    return {.dynamic = dynamic, .static_limit = std::min(left, DEFAULT_SHARED_LIMIT)};
}

const void *pointer_at(const std::vector<unsigned char> &arguments, size_t offset) {
    const void *pointer;
    std::memcpy(&pointer, &arguments[offset], sizeof pointer);
    return pointer;
}

std::vector<unsigned char> copy_arguments(const Function &function, void **values) {
    std::vector<unsigned char> arguments;
    for (unsigned index = 0; index < function.kernel->parameter_count; index++) {
        auto [offset, size, is_pointer] = function.kernel->parameters[index];
        if (!values || !values[index])
            refuse(INVALID_VALUE, text("argument %u of %s is missing", index, function.name.c_str()));
        arguments.resize(offset + size);
        std::memcpy(&arguments[offset], values[index], size);
        // The emulated kernel could read the host's memory, where a real one would fault.
        const void *pointer = is_pointer ? pointer_at(arguments, offset) : nullptr;
        if (pointer && !is_driver_address(pointer))
            refuse(INVALID_VALUE,
                   text("argument %u of %s is not a device pointer", index, function.name.c_str()));
    }
    return arguments;
}

void run_grid(const Launch &launch, const Kernel &kernel) {
    uint3 grid = launch.grid;
    prepare_blocks(kernel, launch.arguments.data(), grid, launch.block);
    Order order(volume(grid));
    for (uint64_t step = 0; step < volume(grid); step++)
        run_block(unflatten(order[step], grid), launch.shared);
}

void execute(const Launch &launch) {
    auto function = launch.function.lock();
    if (!function)
        fault(LAUNCH_FAILED, text("the module of %s has been unloaded", launch.name.c_str()));
    if (card().idle)
        return;
    catch_kernel_faults(launch.name, [&] { run_grid(launch, *function->kernel); });
    // Any aligned word may be a pointer, inside a struct too.
    for (size_t offset = 0; offset + sizeof(void *) <= launch.arguments.size(); offset += sizeof(void *))
        check_slack(pointer_at(launch.arguments, offset), launch.name);
}

} // namespace

extern "C" Status cuLaunchKernel(Handle handle, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                                 unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                                 Handle stream_handle, void **values, void **extra) {
    return call_on_stream(__func__, stream_handle, [&](Stream &stream) {
        require(!extra, NOT_SUPPORTED, "arguments in `extra` are not emulated");
        const auto &function = function_at(handle);
        uint3 grid{grid_x, grid_y, grid_z}, block{block_x, block_y, block_z};
        check_shape(*function, grid, block);
        Launch launch{function,
                      function->name,
                      grid,
                      block,
                      shared_budget(*function, shared_bytes),
                      copy_arguments(*function, values)};
        stream.submit([launch = std::move(launch)] { execute(launch); });
    });
}

} // namespace emulator
