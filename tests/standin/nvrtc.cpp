// A stand-in for NVRTC, which has the nvcc shim at SHIM build kernels for the stand-in driver.
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>

struct Program {
    std::string source, cubin, log;
};

static std::string contents(const std::string& path) {
    std::ifstream file(path, std::ios::binary);
    return {std::istreambuf_iterator<char>(file), {}};
}

extern "C" {
int nvrtcVersion(int* major, int* minor) { return *major = *minor = 0; }
int nvrtcCreateProgram(Program** program, const char* source, const char*, int, const char**, const char**) { return *program = new Program{source}, 0; }
int nvrtcDestroyProgram(Program** program) { return delete *program, 0; }
int nvrtcGetCUBINSize(Program* program, size_t* size) { return *size = program->cubin.size(), 0; }
int nvrtcGetCUBIN(Program* program, char* to) { return program->cubin.copy(to, program->cubin.size()), 0; }
int nvrtcGetProgramLogSize(Program* program, size_t* size) { return *size = program->log.size(), 0; }
int nvrtcGetProgramLog(Program* program, char* to) { return program->log.copy(to, program->log.size()), 0; }

int nvrtcCompileProgram(Program* program, int count, const char** options) {
    std::string folder = std::filesystem::temp_directory_path() / "nvrtc-XXXXXX", command = "'" SHIM "'";
    std::ofstream(mkdtemp(folder.data()) + std::string("/k.cu")) << program->source;
    for (int i = 0; i < count; ++i) command += std::string(" '") + options[i] + "'";
    const int failed = system((command + " " + folder + "/k.cu 2>" + folder + "/log").c_str());
    program->cubin = contents(folder + "/k.cubin"), program->log = contents(folder + "/log");
    return std::filesystem::remove_all(folder), failed ? 6 : 0;
}
}
