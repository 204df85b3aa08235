#include "harness.h"

#include <bit>
#include <cstdio>
#include <cstring>
#include <sys/wait.h>
#include <unistd.h>

namespace {

constexpr int CASE_FAILED = 1;

const char *wanted = "";
int cases, failures;

struct Outcome {
    int status; // as from waitpid
    std::string messages;
};

std::string read_all(FILE *file) {
    std::string all;
    for (int letter; (letter = std::fgetc(file)) != EOF;)
        all += letter;
    std::fclose(file);
    return all;
}

Outcome in_child(const std::function<void()> &body) {
    int ends[2];
    expect(pipe(ends) == 0, "no pipe");
    pid_t child = fork();
    if (child == 0) {
        dup2(ends[1], STDERR_FILENO);
        body();
        _exit(0);
    }
    close(ends[1]);
    Outcome outcome{-1, read_all(fdopen(ends[0], "r"))};
    waitpid(child, &outcome.status, 0);
    return outcome;
}

bool passed(const Outcome &outcome) { return outcome.status == 0 && outcome.messages.empty(); }

void record(const std::string &name, bool good, const Outcome &outcome) {
    cases++;
    failures += !good;
    std::printf("%s: %s\n", good ? "ok" : "FAILED", name.c_str());
    if (!good)
        std::printf("  wait status %d\n%s", outcome.status, outcome.messages.c_str());
    std::fflush(stdout);
}

} // namespace

void catches(const char *bug, std::vector<std::string> symptoms, std::function<void(bool)> body) {
    if (!std::strstr(bug, wanted))
        return;
    Outcome twin = in_child([&] { body(false); });
    if (!passed(twin))
        return record(std::string("passes the correct twin of ") + bug, false, twin);
    Outcome planted = in_child([&] { body(true); });
    bool caught = WIFEXITED(planted.status) && WEXITSTATUS(planted.status) == CASE_FAILED;
    for (const std::string &symptom : symptoms)
        caught &= planted.messages.find(symptom) != std::string::npos;
    record(std::string("catches ") + bug, caught, planted);
}

void holds(const char *rule, std::function<void()> body) {
    if (!std::strstr(rule, wanted))
        return;
    Outcome outcome = in_child(body);
    record(rule, passed(outcome), outcome);
}

void expect(bool condition, const std::string &otherwise) {
    if (condition)
        return;
    std::fprintf(stderr, "%s\n", otherwise.c_str());
    _exit(CASE_FAILED);
}

void ok(int driver_status) {
    const char *name;
    cuGetErrorName(driver_status, &name);
    expect(driver_status == 0, name ? name : "an unknown status");
}

void library_ok(int status) { expect(status == 0, "status " + std::to_string(status) + "."); }

std::string compile(const std::string &source, std::vector<const char *> options) {
    const char *names[] = {"ptx.cuh"}, *headers[] = {"#error the emulator must replace this header"};
    void *program;
    size_t size;
    library_ok(nvrtcCreateProgram(&program, source.c_str(), "kernels.cu", 1, headers, names));
    int status = nvrtcCompileProgram(program, options.size(), options.data());
    library_ok(nvrtcGetProgramLogSize(program, &size));
    std::string log(size, 0);
    library_ok(nvrtcGetProgramLog(program, log.data()));
    std::fputs(log.c_str(), stderr);
    library_ok(status);
    library_ok(nvrtcGetCUBINSize(program, &size));
    std::string image(size, 0);
    library_ok(nvrtcGetCUBIN(program, image.data()));
    library_ok(nvrtcDestroyProgram(&program));
    return image;
}

const std::string &test_image() {
    static const std::string image = compile(read_all(std::fopen("tests/kernels.cu", "r")));
    return image;
}

Gpu::Gpu(int card) {
    ok(cuInit(0));
    ok(cuDevicePrimaryCtxRetain(&context, card));
    ok(cuCtxSetCurrent(context));
    ok(cuStreamCreate(&stream, STREAM_NON_BLOCKING));
    ok(cuModuleLoadData(&module, test_image().data()));
}

void *Gpu::function(const char *name) {
    void *found;
    ok(cuModuleGetFunction(&found, module, name));
    return found;
}

void *Gpu::capture(const std::function<void()> &work, int mode) {
    void *graph, *executable;
    ok(cuStreamBeginCapture_v2(stream, mode));
    work();
    ok(cuStreamEndCapture(stream, &graph));
    ok(cuGraphInstantiateWithFlags(&executable, graph, 0));
    ok(cuGraphDestroy(graph));
    ok(cuGraphUpload(executable, stream));
    return executable;
}

std::vector<float> whole_numbers(size_t count, unsigned seed) {
    std::vector<float> values(count);
    for (float &value : values) {
        seed = seed * 1664525 + 1013904223;
        value = int(seed >> 28) - 8;
    }
    return values;
}

std::vector<unsigned short> as_bf16(const std::vector<float> &values) {
    std::vector<unsigned short> halves;
    for (float value : values)
        halves.push_back(std::bit_cast<unsigned>(value) >> 16);
    return halves;
}

int main(int count, char **arguments) {
    if (count > 1)
        wanted = arguments[1];
    test_image();
    kernel_cases();
    stream_cases();
    library_cases();
    std::printf("%d cases, %d failed\n", cases, failures);
    return failures > 0 || cases == 0;
}
